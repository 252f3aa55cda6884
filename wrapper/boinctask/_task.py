"""This process's connection to the launcher, and the facts that it gives a script."""

from __future__ import annotations

import _thread
import functools
import os
import sys
import time
from typing import TYPE_CHECKING

from . import _wire

if TYPE_CHECKING:
    from pathlib import Path

_ANSWER_POLLS, _ANSWER_POLL_SECONDS = 10_000, 0.002

_encoded = os.environ.get(_wire.GRANT_VARIABLE)
grant = _wire.Grant.decode(_encoded) if _encoded else None

if grant:
    board = _wire.open_board(grant.board)
else:
    board = memoryview(bytearray(_wire.BOARD_BYTES)).cast("d")
    board[_wire.CLOCK_OFFSET] = -time.monotonic()


def open_events() -> int:
    assert grant
    if sys.platform == "win32":
        from ._bootstrap import windows

        return windows.open_pipe(grant.events)
    return os.open(grant.events, os.O_WRONLY)


def emit(event: _wire.Event) -> None:
    """Tell the launcher. If it has gone, the tree is about to be ended anyway."""
    if not grant:
        return
    answers = board[_wire.ANSWERS]
    try:
        # Opened each time, since some libraries close every descriptor that they don't know.
        pipe = open_events()
        try:
            for piece in _wire.encode(event, f"{os.getpid()}.{_thread.get_ident()}"):
                os.write(pipe, piece)
        finally:
            os.close(pipe)
    except OSError:
        return
    if _wire.awaits_answer(event):
        for _ in range(_ANSWER_POLLS):  # counted, so that a suspension uses none up
            if board[_wire.ANSWERS] != answers:
                return
            time.sleep(_ANSWER_POLL_SECONDS)


@functools.cache
def note_once(text: str) -> None:
    emit(_wire.Note(text))


def progress(done: float, total: float) -> None:
    """Report that `done` of this task's `total` units of work are finished."""
    fraction = float(done / total) if total else 1.0
    if 0.0 <= fraction <= 1.0:
        board[_wire.FRACTION] = fraction
    else:
        report_out_of_range(fraction)


def report_out_of_range(fraction: float) -> None:
    """Report the nearest fraction that can be shown, and note the script's mistake."""
    note_once(_wire.PROGRESS_OUT_OF_RANGE)
    board[_wire.FRACTION] = 1.0 if fraction > 1.0 else 0.0
    alive()


def alive() -> None:
    """Tell the watchdog that a long phase without progress is healthy."""
    board[_wire.BEATS] += 1


def threads() -> int:
    """How many cores the whole task may keep busy."""
    return grant.threads if grant else os.cpu_count() or 1


def device() -> str:
    """`"cuda"` if the task was assigned an NVIDIA GPU, else `"cpu"`."""
    if grant:
        return grant.device
    torch = sys.modules.get("torch")
    return "cuda" if torch and torch.cuda.is_available() else "cpu"


def elapsed() -> float:
    """Seconds that the task has run over all its launches, without time spent suspended."""
    return time.monotonic() + board[_wire.CLOCK_OFFSET]


def app_path(name: str | os.PathLike[str]) -> Path:
    """Return the path of a file that was shipped with the app, even if an input has its name."""
    from pathlib import Path  # slow to load, and every Python process of a task loads this module

    if grant:
        originals = Path(grant.app_dir).with_name(_wire.ORIGINALS_FOLDER)
        is_replaced = Path(name).parts and (originals / name).exists()
        return originals / name if is_replaced else Path(grant.app_dir, name)
    script = Path(getattr(sys.modules["__main__"], "__file__", "__main__")).absolute()
    root = next((up for up in script.parents if (up / "app.toml").exists()), script.parent)
    return root / name
