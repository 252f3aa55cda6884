"""Moves a tree's large files to the disk while it is unpacked, so little is left for the sync."""

import collections
import contextlib

from boincwrap.formats.job import MB
from boincwrap.host import host

LARGE_TREE_BYTES = 1024 * MB

_EAGER_BYTES = MB // 4
_LONG_BYTES = 4 * MB
_MOST_LONG_WRITES_IN_MEMORY = 32


class Writeback:
    """Follows the writes of one unpacking, on any of its threads.

    A small tree stays in the page cache, for the script to import. A large one would push the
    volunteer's own files out, and is mostly code for other graphics cards. So its long writes
    leave the cache once they are on the disk. Reusing that memory is also faster than taking more.
    """

    def __init__(self, tree_bytes: int) -> None:
        self._is_large = tree_bytes > LARGE_TREE_BYTES
        self._in_memory: collections.deque[tuple[str, int, int]] = collections.deque()

    def wrote(self, path: str, fd: int, offset: int, length: int) -> None:
        if length >= _EAGER_BYTES:
            host.start_writeback(fd, offset, length)
        if self._is_large and length >= _LONG_BYTES:
            self._in_memory.append((path, offset, length))
            if len(self._in_memory) > _MOST_LONG_WRITES_IN_MEMORY:
                with contextlib.suppress(FileNotFoundError):  # the seal will show that it is gone
                    host.drop_from_cache(*self._in_memory.popleft())
