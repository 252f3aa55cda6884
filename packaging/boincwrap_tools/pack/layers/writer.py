"""Writes layers. The same items give the same bytes."""

import collections
import contextlib
import hashlib
import mmap
import os
import tarfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import IO

import zstandard

from boincwrap import files
from boincwrap.formats import layer
from boincwrap.formats.job import Layer
from boincwrap.formats.layer import Entry, Index, ZstdFrame
from boincwrap.host import host
from boincwrap.store.relocate import PLACEHOLDER
from boincwrap_tools import cache
from boincwrap_tools.errors import UserError
from boincwrap_tools.pack.layers.items import Item

_RELEASE_LEVEL = 19
_QUICK_LEVEL = -1  # below 0 zstd does no Huffman coding, which is nearly twice as fast
_PROBING_LEVEL = 1
_HOPELESS_SHARE = 0.97  # if that level leaves this much, the data is compressed already
LEVEL_VARIABLE = "BOINCWRAP_TEST_ZSTD_LEVEL"  # private: the tests pack gigabytes
_END_OF_TAR = bytes(2 * tarfile.BLOCKSIZE)
_TAR_TYPES = {layer.LINK: tarfile.SYMTYPE, layer.FOLDER: tarfile.DIRTYPE}


def recipe_digest(quickly: bool = False) -> str:
    """A hash of all that decides a layer's bytes, apart from its items."""
    code = cache.code_digest(__file__, layer.__file__)
    return cache.digest(code, zstandard.ZSTD_VERSION, _level(quickly))


def _level(quickly: bool) -> int:
    return _QUICK_LEVEL if quickly else int(os.environ.get(LEVEL_VARIABLE, _RELEASE_LEVEL))


def write(
    label: str,
    items: Iterable[Item],
    relocatable: bool = False,
    quickly: bool = False,
    advance: Callable[[int], None] = lambda _: None,
) -> Layer:
    """Write the items as a layer in the cache.

    If it is `relocatable`, its index says where the placeholder stands. `advance` is called with
    the size of each item that is done.
    """
    with cache.scratch() as scratch, ThreadPoolExecutor(os.cpu_count()) as pool:
        with open(scratch / "layer", "wb") as file:
            stream = _FrameStream(file, pool, _level(quickly))
            entries = []
            for entry in _append_all(stream, sorted(items, key=_place_in_layer), relocatable):
                entries.append(entry)
                advance(entry.size)
            stream.write(_END_OF_TAR)
            index, index_sha256 = Index(stream.finish(), entries).encode(_level(quickly))
            file.write(index)
            host.start_writeback(file.fileno(), 0, file.tell())  # or a run's sync waits for it
        try:
            layer.read_index(scratch / "layer", index_sha256)
        except layer.BadLayer as error:  # better here than on every host
            raise UserError(f"{label} cannot be shipped: the {error}") from error
        name = cache.keep(scratch / "layer", label, ".tar.zst")
    return Layer(name, index_sha256, layer.disk_bytes(entries), len(entries))


def _place_in_layer(item: Item) -> str:
    """Put bytecode beside its source, where what they have in common compresses best."""
    return item.path.replace("/__pycache__/", "/")


class _FrameStream:
    """Cuts a stream into frames, compresses them side by side, and writes them in order."""

    def __init__(self, file: IO[bytes], pool: ThreadPoolExecutor, level: int) -> None:
        self.offset = 0
        self._file = file
        self._pool = pool
        self._level = level
        self._buffer = bytearray()
        self._pending: collections.deque[tuple[int, Future[bytes]]] = collections.deque()
        self._frames: list[ZstdFrame] = []

    def write(self, data: bytes) -> None:
        self.offset += len(data)
        self._buffer += data
        while len(self._buffer) >= layer.FRAME_BYTES:
            self._cut(keep_pending=2 * (os.cpu_count() or 1))

    def begin_frame(self) -> None:
        if self._buffer:
            self._cut(keep_pending=1)

    def finish(self) -> list[ZstdFrame]:
        self._cut(keep_pending=0)
        return self._frames

    def _cut(self, keep_pending: int) -> None:
        """Start compressing the next frame, and write out all but the last `keep_pending`."""
        data = bytes(self._buffer[: layer.FRAME_BYTES])
        del self._buffer[: layer.FRAME_BYTES]
        self._pending.append((len(data), self._pool.submit(_compress, data, self._level)))
        while len(self._pending) > keep_pending:
            size, compressing = self._pending.popleft()
            stored = compressing.result()
            self._file.write(stored)
            self._frames.append(ZstdFrame(len(stored), size, hashlib.sha256(stored).hexdigest()))


def _compress(data: bytes, level: int) -> bytes:
    if level > _PROBING_LEVEL:
        probe = zstandard.compress(data, _PROBING_LEVEL)
        if len(probe) > _HOPELESS_SHARE * len(data):
            return probe
    return zstandard.compress(data, level)


def _append_all(stream: _FrameStream, items: list[Item], relocatable: bool) -> Iterator[Entry]:
    """Add the items, and yield their entries.

    Those with the placeholder come last, in frames of their own, since an update unpacks only them.
    """
    with_placeholder = []
    for item in items:
        with _mapped(item.source) as data:
            if relocatable and data.find(PLACEHOLDER) >= 0:
                with_placeholder.append(item)
            else:
                yield _append(stream, item, data)
    if with_placeholder:
        stream.begin_frame()
    for item in with_placeholder:
        with _mapped(item.source) as data:
            prefixes, binary = tuple(_find_placeholders(data)), data.find(b"\0") >= 0
            yield _append(stream, item, data)._replace(prefixes=prefixes, binary=binary)


def _append(stream: _FrameStream, item: Item, data: bytes | mmap.mmap) -> Entry:
    """Add an item to the tar stream, and return its entry for the index."""
    info = tarfile.TarInfo(item.path)
    info.type = _TAR_TYPES.get(item.kind, tarfile.REGTYPE)
    info.linkname = item.link
    info.mode = 0o644 if item.kind == layer.FILE else 0o755
    info.size = len(data)
    stream.write(info.tobuf(tarfile.PAX_FORMAT, "utf-8"))
    offset, crc = stream.offset, 0
    for start in range(0, len(data), files.CHUNK_BYTES):
        chunk = data[start : start + files.CHUNK_BYTES]
        crc = zlib.crc32(chunk, crc)
        stream.write(chunk)
    stream.write(bytes(-len(data) % tarfile.BLOCKSIZE))  # pads it to a whole block
    return Entry(item.path, item.kind, offset, info.size, crc, item.link)


def _find_placeholders(data: bytes | mmap.mmap) -> Iterator[int]:
    position = data.find(PLACEHOLDER)
    while position >= 0:
        yield position
        position = data.find(PLACEHOLDER, position + len(PLACEHOLDER))


@contextlib.contextmanager
def _mapped(source: Path | None) -> Iterator[bytes | mmap.mmap]:
    """Yield a file's content without reading it all into memory."""
    if not source or not source.stat().st_size:
        yield b""
        return
    with open(source, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as view:
        yield view
