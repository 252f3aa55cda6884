"""What passes between the launcher and the app's processes. Both sides import this module.

The *grant* is fixed at start and travels in a variable. The *board* is a few numbers in a mapped
file, cheap enough to touch at every step. *Events* go up a pipe, which works on a full disk.
"""

# Annotations are not postponed here, since NamedTuple would compile each one in every process.

import json
import mmap
from collections.abc import Iterator
from typing import Any, NamedTuple, Optional, Union, get_args, get_origin

GRANT_VARIABLE = "BOINCTASK_GRANT"
CPU_COUNT_VARIABLE = "PYTHON_CPU_COUNT"  # Python obeys it from 3.13, and the bootstrap before that
AUDIT_VARIABLE = "BOINCWRAP_AUDIT"  # set by `boincwrap check` to a file in our folder of the slot
AUTO_VARIABLE = "BOINCTASK_AUTO"  # set by `run.auto_checkpoint`
REPRODUCIBLE_VARIABLE = "BOINCTASK_REPRODUCIBLE"  # set by `run.reproducible`
EMULATOR_VARIABLE = "BOINCWRAP_EMULATOR"  # set by `check`: a command that runs Python, as JSON
LINKED_VARIABLE = "BOINCTASK_LINKED"  # if any data is linked: [the folder it is in, a scratch one]
ORIGINALS_FOLDER = "originals"  # beside the app folder, if an input has replaced a file in it
MOST_METRICS = 16  # names
PROGRESS_OUT_OF_RANGE = "the script reported progress outside 0..1; count only this task's own work"

# Windows has no signals, so each Python process waits on these two named events instead.
TERMINATE_EVENT, DUMP_EVENT = "boinctask_terminate_{pid}", "boinctask_dump_{pid}"


class Grant(NamedTuple):
    task: str
    threads: int
    worker_threads: int
    thread_variables: list[str]  # those that the launcher set, and a worker may lower
    device: str
    app_dir: str
    checkpoint_dir: str
    board: str
    events: str
    written_dirs: tuple[str, ...] = ()  # whose files must be durable before a checkpoint is
    kept_dirs: tuple[str, ...] = ()  # whose files are rolled back; they lie side by side
    has_old_files: bool = False  # an earlier attempt has run in them
    disk_bytes: float = 0  # what the task may keep in its slot; 0 for no limit

    def encode(self) -> str:
        return json.dumps(self._asdict())

    @classmethod
    def decode(cls, text: str) -> "Grant":
        return cls(**json.loads(text))


# The board's cells. The launcher writes the first three, ANSWERS and SUSPENDED.
STOP = 0  # non-zero: save and stop at the next safe point
PERIOD = 1  # seconds between checkpoints
CLOCK_OFFSET = 2  # added to time.monotonic(), gives the task's running time
FRACTION = 3
BEATS = 4  # changes at each sign of life
LOOPS = 5  # how many checkpointed loops have been started
LISTENING = 6  # while such a loop looks at STOP, the id of its process
ANSWERS = 7  # how many events the launcher has judged and let pass; see `awaits_answer`
POSITION = 8  # the number of the latest such loop, plus the part of it that is done
FRESH_SET_UP = 9  # non-zero: the script has exited to have its folders laid out anew
SUSPENDED = 10  # the seconds for which this launch has been suspended
BOARD_BYTES = 11 * 8


def open_board(path: str) -> "memoryview[float]":
    with open(path, "r+b") as file:
        return memoryview(mmap.mmap(file.fileno(), BOARD_BYTES)).cast("d")


class Frame(NamedTuple):
    file: str
    line: int
    function: str
    source: str


class Error(NamedTuple):
    """One exception of a chain."""

    types: tuple[str, ...]  # its class, then that class's bases
    message: str
    frames: tuple[Frame, ...] = ()  # outermost first


class Raised(NamedTuple):
    """An exception that nothing caught, or a write that the disk refused."""

    pid: int
    role: str  # "main", "thread", "worker", "ignored" (Python only printed it) or "write"
    name: str
    chain: tuple[Error, ...]  # the last one raised comes first
    disk_free: int  # bytes at that moment, before any clean-up; -1 if unknown
    shm_free: int


class Ended(NamedTuple):
    """A process has ended. A negative status is a signal."""

    pid: int
    name: str
    status: int
    asked: bool  # its own parent terminated it


class Returned(NamedTuple):
    """The entrypoint is over, though threads or exit handlers may keep its process alive."""

    status: int


class Blocked(NamedTuple):
    """The entrypoint has returned, and every thread waits for another with no time-out."""


class Finished(NamedTuple):
    """Python's exit handlers have run. It comes again once Python has dropped every object."""

    open_files: tuple[int, ...]  # their inodes


class Signalled(NamedTuple):
    """A process has got a signal that asks it to end, and its handler is about to run."""

    pid: int
    number: int
    by_itself: bool


class Dismissed(NamedTuple):
    """A process of the app is about to send this one a signal that ends it."""

    pid: int


class Collected(NamedTuple):
    """From the launcher itself: the main process has ended, or one whose parent had gone."""

    pid: int
    status: int


class Saved(NamedTuple):
    """A checkpoint is durable."""

    seconds: float


class Stopped(NamedTuple):
    """The loop has saved and left early."""

    fraction: float


class Note(NamedTuple):
    """A line for the summary."""

    text: str


class Measured(NamedTuple):
    """One number of `boinctask.metrics`, with the task's running time and progress."""

    name: str
    value: float
    seconds: float
    fraction: float


class Dump(NamedTuple):
    """A line that faulthandler wrote straight to the pipe."""

    line: str


Event = Union[
    Raised,
    Ended,
    Returned,
    Blocked,
    Finished,
    Signalled,
    Dismissed,
    Collected,
    Saved,
    Stopped,
    Note,
    Measured,
    Dump,
]

_KINDS = {kind.__name__: kind for kind in get_args(Event) if kind is not Dump}
_SCALARS: dict[type, Any] = {int: int, float: (int, float), str: str, bool: bool}
_MARK = b"\x1e"
_PIECE_BYTES = 4000  # a pipe keeps writes of up to 4096 bytes whole
_MAX_EVENT_BYTES = 1 << 18
_MAX_SENDERS = 64


def awaits_answer(event: Event) -> bool:
    """Tell whether the sender waits for the launcher's judgement of this event.

    Such a mishap may spoil the attempt, and the script must not save a checkpoint after it.
    """
    if isinstance(event, Ended):
        return not event.asked and event.status not in range(128)  # those are plain exit codes
    return isinstance(event, Signalled) or (isinstance(event, Raised) and event.role != "main")


def encode(event: Event, sender: str) -> Iterator[bytes]:
    """Cut an event into pieces that may be interleaved with those of other senders."""
    text = json.dumps([type(event).__name__, event]).encode()
    for start in range(0, len(text), _PIECE_BYTES):
        end = start + _PIECE_BYTES
        more = b"+" if end < len(text) else b"."
        yield b"%s%s %s%s\n" % (_MARK, sender.encode(), more, text[start:end])


class Decoder:
    """Turns the pipe's bytes back into events, in bounded memory. Damaged ones are dropped."""

    def __init__(self) -> None:
        self._line = b""
        self._partial: dict[bytes, bytes] = {}

    def feed(self, data: bytes) -> Iterator[Event]:
        *lines, rest = (self._line + data).split(b"\n")
        self._line = rest[-_MAX_EVENT_BYTES:]
        for line in lines:
            dump, mark, piece = line.rpartition(_MARK)
            if not mark:
                yield Dump(piece.decode(errors="replace").rstrip("\r"))
                continue
            if dump:
                yield Dump(dump.decode(errors="replace"))
            event = self._join(piece)
            if event is not None:
                yield event

    def _join(self, piece: bytes) -> Optional[Event]:
        sender, _, body = piece.partition(b" ")
        text = self._partial.pop(sender, b"") + body[1:]
        if body.startswith(b"+"):
            if len(self._partial) >= _MAX_SENDERS:
                del self._partial[next(iter(self._partial))]
            self._partial[sender] = text[:_MAX_EVENT_BYTES]
            return None
        try:
            kind, fields = json.loads(text)
            event: Event = _build(_KINDS[kind], fields)
        except (ValueError, TypeError, KeyError, RecursionError):
            return None
        return event


def _build(record: Any, fields: list[Any]) -> Any:
    record(*fields)  # checks their number
    return record(*map(_checked, getattr(record, "__annotations__", {}).values(), fields))


def _checked(kind: Any, value: Any) -> Any:
    if kind in _SCALARS:
        if not isinstance(value, _SCALARS[kind]):
            raise TypeError(kind)
        return value
    if get_origin(kind) is tuple:
        return tuple(_checked(get_args(kind)[0], item) for item in value)
    return _build(kind, value)
