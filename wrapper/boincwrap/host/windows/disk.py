"""Locks, free space and durability."""

import contextlib
import os
import shutil
import stat
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from boincwrap.host.interface import Lock, Space
from boincwrap.host.windows import api

_GENERIC_WRITE, _OPEN_ALWAYS = 0x40000000, 4
_ERROR_LOCK_VIOLATION, _ERROR_DIR_NOT_EMPTY = 33, 145
_BUSY = (
    api.ERROR_ACCESS_DENIED,
    api.ERROR_SHARING_VIOLATION,
    _ERROR_LOCK_VIOLATION,
    _ERROR_DIR_NOT_EMPTY,
)
_NAME_SURROGATE = 0x20000000  # in the tag of a reparse point that stands for another path
_POLL_SECONDS = 0.05
_PATIENCE_SECONDS = 10
_MAX_PATH = 259

IGNORES_CASE = True
HAS_LINKS = False
RESTORES_APP_FILES = False
WRITE_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_BINARY


class _FileLock:
    """A file that is open with no sharing, as libboinc locks. It exists only while it is held."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._handle = 0

    def try_acquire(self) -> bool:
        try:
            self._handle = api.CreateFile(
                str(self._path), _GENERIC_WRITE, 0, None, _OPEN_ALWAYS, 0, None
            )
        except OSError as error:
            if error.winerror not in _BUSY:
                raise
            return False
        return True

    def release(self) -> None:
        api.CloseHandle(self._handle)
        with contextlib.suppress(OSError):  # the next holder has it already
            self._path.unlink()


def lock(path: Path) -> Lock:
    return _FileLock(path)


def space(path: Path) -> Space:
    found = shutil.disk_usage(path)
    return Space(os.stat(path).st_dev, found.free, None, found.total)


def is_real_folder(found: os.stat_result) -> bool:
    """Tell a folder from the rest. Removing through a junction would empty its target."""
    return stat.S_ISDIR(found.st_mode) and not found.st_reparse_tag & _NAME_SURROGATE


def unlink(path: Path | str) -> None:
    if os.lstat(path).st_file_attributes & stat.FILE_ATTRIBUTE_READONLY:
        os.chmod(path, stat.S_IWRITE)
    os.unlink(path)


def make_link(target: str, path: Path) -> None:
    raise OSError(f"{path.name} is a symbolic link, which Windows hosts cannot make")


def statuses(root: Path, paths: Iterable[str]) -> Iterator[os.stat_result | None]:
    for path in paths:
        try:
            yield os.lstat(f"{root}/{path}")
        except OSError:
            yield None


def search(find: Callable[[Sequence[str]], set[str]], paths: Sequence[str]) -> set[str]:
    return find(paths)


def make_hard_links(source: Path, target: Path, paths: Iterable[str]) -> None:
    for path in paths:
        os.link(f"{source}/{path}", f"{target}/{path}")


def patiently(operation: Callable[..., object], *paths: Any) -> None:
    """Retry the operation for a while, since a virus scanner or an indexer may hold a new file."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            operation(*paths)
        except OSError as error:
            if error.winerror not in _BUSY or time.monotonic() > deadline:
                raise
            time.sleep(_POLL_SECONDS)
        else:
            return


def path_fault(path: str) -> str | None:
    """Refuse a long path. It needs a system setting, and the client could not remove it anyway."""
    return (
        f"Windows allows {_MAX_PATH} characters for a file in it" if len(path) > _MAX_PATH else None
    )


def start_writeback(fd: int, offset: int, length: int) -> None:
    """Do nothing: Windows's lazy writer starts within a second by itself."""


def drop_from_cache(path: str, offset: int, length: int) -> None:
    """Leave it to Windows, which takes no such advice."""


def sync_folder(path: Path) -> None:
    """Do nothing: NTFS journals its folders."""


def sync_tree(root: Path, paths: list[str], pace: Callable[[], None] = lambda: None) -> None:
    """Sync the files one by one, since flushing a whole volume takes an administrator."""
    for path in paths:
        pace()
        with (
            contextlib.suppress(FileNotFoundError, PermissionError),
            open(root / path, "r+b") as file,
        ):
            os.fsync(file.fileno())
