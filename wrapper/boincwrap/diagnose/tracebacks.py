"""Python's stacks and exceptions: finding the frame that matters, and writing them short."""

import itertools
import re
import sys
from collections.abc import Iterator

from boinctask._wire import Error, Frame

SCRIPT_MARK = " (the script)"
ESCAPE = r"\x1b(?:\[[0-9;?]*[A-Za-z]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\(B)"

_DUMPED_FRAME = r'\s*File "(.*)", line (\d{1,9})(?:,? in (.+))?'
_RENDERED_ENDING = r'([^/\\"\n]+)", line (\d+), in .*\n(?:    .*\n)?(?:[\w<>]+\.)*(\w+)'
_IN_LIBRARY = r".*/(?:lib/python[\d.]+t?|[Ll]ib)/(\w+)"
_LINK = "During handling of the above exception, another exception occurred:"
_ONLY_CARRIERS = ("RemoteTraceback", "ChildFailedError")
_SHOWN_FRAMES = 8


def with_remote(chain: tuple[Error, ...]) -> Iterator[Error]:
    """Add to a chain the workers' tracebacks that pools and loaders pass on as text."""
    for error in chain:
        remote = _in_message(error.message)
        if not (remote and error.types[0].endswith(_ONLY_CARRIERS)):
            yield error
        yield from remote


def _in_message(message: str) -> list[Error]:
    if "most recent call last" not in message:
        return []
    from boincwrap.diagnose import printed  # not before it is needed, to save the launcher's memory

    found = printed.parse(re.sub(ESCAPE, "", message).splitlines())
    return [error for each in found.chains for error in each.errors]


def faulting_stack(stacks: str) -> tuple[Frame, ...]:
    """Read the stack that faulthandler wrote at the last native fault."""
    return _stack(stacks.rpartition("Current thread")[2] if "Current thread" in stacks else "")


def main_stack(stacks: str) -> tuple[Frame, ...]:
    """Read from the watchdog's dump the script's main thread, which faulthandler lists last."""
    dump = stacks.partition(SCRIPT_MARK)[2].partition("\nProcess ")[0]
    return _stack(dump.rpartition("(most recent call first)")[2])


def _stack(dump: str) -> tuple[Frame, ...]:
    frames = []
    for line in dump.splitlines()[1:]:
        if not (place := re.match(_DUMPED_FRAME, line)):
            break
        frames.append(Frame(place[1], int(place[2]), place[3] or "", ""))
    return tuple(reversed(frames))


def posix(path: str) -> str:
    return path.replace("\\", "/")


def innermost(frames: tuple[Frame, ...], own_code: bool = True) -> Frame | None:
    """Find the deepest frame of the app; failing that, or if not `own_code`, of a package."""
    deepest_first = frames[::-1]
    own = (frame for frame in deepest_first if own_code and _is_own(posix(frame.file)))
    outside = (frame for frame in deepest_first if not _is_standard(posix(frame.file)))
    return next(itertools.chain(own, outside, deepest_first), None)


def entry_script(frames: tuple[Frame, ...]) -> str | None:
    """Name the script that Python was started with, if the stack goes back that far."""
    first = next((frame for frame in frames if not _is_standard(posix(frame.file))), None)
    if first is None or first.function != "<module>":
        return None
    return file_name(first).removesuffix(".py")


def _is_own(path: str) -> bool:
    return "-packages/" not in path and "/boinctask/" not in path and not _is_standard(path)


def _is_standard(path: str) -> bool:
    found = re.match(_IN_LIBRARY, path)
    named = found and found[1] in sys.stdlib_module_names and "-packages/" not in path
    return bool(named) or path.startswith("<")


def file_name(frame: Frame) -> str:
    return posix(frame.file).rpartition("/")[2]


def headline(error: Error) -> str:
    """Write `Type: its first line at file:line`."""
    lines = re.sub(ESCAPE, "", error.message).split("\n")
    # NLTK starts its messages with a row of stars.
    message = next((line.strip()[:400] for line in lines if line.strip().strip("*")), "")
    frame = innermost(error.frames)
    if frame is None or frame.file.startswith("<frozen "):  # Python could not load the script
        return _titled(error, message)
    return f"{_titled(error, message)} at {file_name(frame)}:{frame.line}"


def render(chain: tuple[Error, ...]) -> str:
    """Write a chain as Python prints it, with the middle of a deep stack left out."""
    blocks = []
    for error in reversed(chain):
        lines = [_render_frame(frame) for frame in error.frames]
        if len(lines) > _SHOWN_FRAMES + 1:
            lines[2 : 2 - _SHOWN_FRAMES] = ["  ..."]
        message = re.sub(ESCAPE, "", error.message).strip()[:800]
        lines.append(_titled(error, message))
        blocks.append("\n".join(["Traceback (most recent call last):", *lines]))
    return f"\n\n{_LINK}\n\n".join(blocks)


def is_printed(rendered: str, output: str) -> bool:
    """Tell whether a script's output shows the last exception of a chain that `render` wrote.

    Its type and the place that raised it must be there, as Python or rich prints them.
    """
    endings = re.findall(_RENDERED_ENDING, rendered)
    if not endings:
        return False
    file, line, kind = endings[-1]
    return kind in output and (f'{file}", line {line},' in output or f"{file}:{line} " in output)


def _render_frame(frame: Frame) -> str:
    place = f'  File "{frame.file}", line {frame.line}, in {frame.function}'
    return f"{place}\n    {frame.source}" if frame.source else place


def _titled(error: Error, message: str) -> str:
    return f"{error.types[0]}: {message}" if message else error.types[0]
