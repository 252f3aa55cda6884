"""Free space and durability."""

import contextlib
import ctypes
import errno
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from boincwrap.host.interface import Space

_libc = ctypes.CDLL(None, use_errno=True)
_SYNC_FILE_RANGE_WAIT_BEFORE, _SYNC_FILE_RANGE_WRITE = 1, 2
_LOST_WRITE = (errno.EIO, errno.ENOSPC, errno.EDQUOT)
_MAX_PATH_BYTES = 4095
_MOST_SINGLE_SYNCS = 100

IGNORES_CASE = False
HAS_LINKS = True
RESTORES_APP_FILES = True
WRITE_FLAGS = os.O_WRONLY | os.O_CREAT

unlink = os.unlink
make_link = os.symlink


def space(path: Path) -> Space:
    found = os.statvfs(path)
    inodes = found.f_favail if found.f_files else None
    free, total = found.f_bavail * found.f_frsize, found.f_blocks * found.f_frsize
    return Space(os.stat(path).st_dev, free, inodes, total)


def is_real_folder(found: os.stat_result) -> bool:
    return stat.S_ISDIR(found.st_mode)


def statuses(root: Path, paths: Iterable[str]) -> Iterator[os.stat_result | None]:
    """Look the paths up from the open folder, so that the kernel walks its path only once."""
    try:
        folder = os.open(root, os.O_PATH)
    except FileNotFoundError:
        yield from (None for _ in paths)
        return
    try:
        for path in paths:
            try:
                yield os.lstat(path, dir_fd=folder)
            except OSError:
                yield None
    finally:
        os.close(folder)


def make_hard_links(source: Path, target: Path, paths: Iterable[str]) -> None:
    """Like `statuses`, start from the open folders."""
    with _opened(source, os.O_PATH) as old, _opened(target, os.O_PATH) as new:
        for path in paths:
            os.link(path, path, src_dir_fd=old, dst_dir_fd=new)


def patiently(operation: Callable[..., object], *paths: Any) -> None:
    """Do the operation once. Here no other program can get in the way of a rename or an unlink."""
    operation(*paths)


def path_fault(path: str) -> str | None:
    """Say why this host cannot use the path, if it cannot."""
    if len(os.fsencode(path)) > _MAX_PATH_BYTES:
        return f"it is longer than {_MAX_PATH_BYTES} bytes"
    return None


def start_writeback(fd: int, offset: int, length: int) -> None:
    """Let the disk work while we decompress, so that little is left for the final sync."""
    _sync_range(fd, offset, length, _SYNC_FILE_RANGE_WRITE)


def drop_from_cache(path: str, offset: int, length: int) -> None:
    with _opened(path) as fd:
        # The kernel reports a lost write only once, so a later fsync would not hear of it.
        if (number := _sync_range(fd, offset, length, _SYNC_FILE_RANGE_WAIT_BEFORE)) in _LOST_WRITE:
            raise OSError(number, os.strerror(number), path)
        with contextlib.suppress(OSError):  # it is only advice
            os.posix_fadvise(fd, offset, length, os.POSIX_FADV_DONTNEED)


def _sync_range(fd: int, offset: int, length: int, flags: int) -> int:
    """Call `sync_file_range`, and return its errno or 0."""
    has_failed = _libc.sync_file_range(fd, ctypes.c_int64(offset), ctypes.c_int64(length), flags)
    return ctypes.get_errno() if has_failed else 0


def sync_folder(path: Path) -> None:
    with contextlib.suppress(OSError), _opened(path) as fd:  # not every file system can
        os.fsync(fd)


def sync_tree(root: Path, paths: list[str], pace: Callable[[], None] = lambda: None) -> None:
    """Make these files durable. One syncfs beats thousands of fsyncs, but waits for all others."""
    if len(paths) > _MOST_SINGLE_SYNCS:
        _syncfs(root)
        return
    for path in paths:
        pace()
        with contextlib.suppress(FileNotFoundError, PermissionError), _opened(root / path) as fd:
            os.fsync(fd)
    for folder in {(root / path).parent for path in paths}:
        sync_folder(folder)


def _syncfs(path: Path) -> None:
    with _opened(path) as fd:
        if _libc.syncfs(fd):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


@contextlib.contextmanager
def _opened(path: Path | str, flags: int = os.O_RDONLY) -> Iterator[int]:
    fd = os.open(path, flags)
    try:
        yield fd
    finally:
        os.close(fd)
