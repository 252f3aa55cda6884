"""File operations that survive being interrupted."""

import contextlib
import os
import stat
import time
from collections.abc import Callable, Container, Iterator
from pathlib import Path
from typing import IO

from boincwrap.host import host

Pace = Callable[[], None]
"""Called between pieces of long work. It blocks while the task is suspended, and raises to stop."""

CHUNK_BYTES = 1 << 22
_READ_RETRY_SECONDS = (0.05, 0.25, 1)


def unpaced() -> None:
    """Do nothing. This is the `Pace` of work that nothing interrupts."""


def read(path: Path) -> bytes:
    """Read a whole file. Try again after an error that may pass, such as a scanner's hold on it."""
    for seconds in _READ_RETRY_SECONDS:
        try:
            return path.read_bytes()
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            raise
        except OSError:
            time.sleep(seconds)
    return path.read_bytes()


@contextlib.contextmanager
def replacing(path: Path, partial: Path | None = None) -> Iterator[IO[bytes]]:
    """Write a file that appears whole and durable, or not at all."""
    partial = partial or path.with_name(path.name + ".partial")
    try:
        with open(partial, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        host.patiently(os.replace, partial, path)
    finally:
        partial.unlink(missing_ok=True)
    host.sync_folder(path.parent)


def write(path: Path, data: bytes) -> None:
    """Write the data to a file, as `replacing` does."""
    with replacing(path) as file:
        file.write(data)


def pour(source: IO[bytes], sink: IO[bytes], pace: Pace) -> None:
    """Copy one open file into another."""
    while chunk := source.read(CHUNK_BYTES):
        pace()
        sink.write(chunk)


def sync(path: Path) -> None:
    with contextlib.suppress(PermissionError), open(path, "r+b") as file:
        os.fsync(file.fileno())


def remove(path: Path | str, unlink: Callable[[Path | str], None] = host.unlink) -> None:
    """Remove a file or a tree, read-only parts included. Links are removed, never followed."""
    try:
        found = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return
    if not host.is_real_folder(found):
        host.patiently(unlink, path)
        return
    if found.st_mode & stat.S_IRWXU != stat.S_IRWXU:
        os.chmod(path, stat.S_IRWXU)
    for name in os.listdir(path):
        remove(os.path.join(path, name), unlink)
    host.patiently(os.rmdir, path)


def walk(folder: Path | str, skipped: Container[str] = ()) -> Iterator[tuple[str, os.stat_result]]:
    """Yield everything below `folder` that can still be read, without following links.

    The folders whose paths are in `skipped` are not entered.
    """
    try:
        with os.scandir(folder) as listing:
            entries = list(listing)
    except OSError:
        return
    for entry in entries:
        try:
            found = entry.stat(follow_symlinks=False)
        except OSError:
            continue
        yield entry.path, found
        if host.is_real_folder(found) and entry.path not in skipped:
            yield from walk(entry.path, skipped)


def size(folder: Path | str, skipped: Container[str] = ()) -> int:
    """Add up the apparent sizes of regular files, as the client does for the disk bound."""
    return sum(found.st_size for _, found in walk(folder, skipped) if stat.S_ISREG(found.st_mode))


def make_removable(folder: Path) -> None:
    """Make every folder below this one writable. The client gives up a slot it cannot empty."""
    for path, found in walk(folder):
        if host.is_real_folder(found) and found.st_mode & stat.S_IRWXU != stat.S_IRWXU:
            with contextlib.suppress(OSError):
                os.chmod(path, found.st_mode | stat.S_IRWXU)
