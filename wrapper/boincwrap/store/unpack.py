"""The one unpacker: threads take a frame each, verify it, and write the pieces of files in it."""

import bisect
import contextlib
import functools
import hashlib
import os
import threading
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from boincwrap import files
from boincwrap.files import Pace
from boincwrap.formats.layer import (
    FOLDER,
    LINK,
    PROGRAM,
    BadLayer,
    Entry,
    Index,
    ZstdFrame,
    decompress_into,
)
from boincwrap.host import host
from boincwrap.store import relocate
from boincwrap.store.sharing import Linker
from boincwrap.store.threads import share_out
from boincwrap.store.writeback import Writeback

_LINKS_AT_A_TIME = 250


@dataclass(frozen=True)
class Source:
    """Entries to take from a layer, in its order."""

    file: Path
    frames: list[ZstdFrame]
    entries: list[Entry]


@dataclass(frozen=True)
class _Piece:
    layer: Path
    position: int  # in the layer's file
    offset: int  # in its tar stream
    frame: ZstdFrame
    entries: list[Entry]

    @property
    def stored_size(self) -> int:
        """The bytes to read. No real frame needs more than this bound, whatever its index says."""
        return min(self.frame.stored_size, 2 * self.frame.size + files.CHUNK_BYTES)

    def cuts(self, entry: Entry) -> bool:
        """Tell whether another piece has a part of this file."""
        end = self.offset + self.frame.size
        return entry.offset < self.offset or entry.offset + entry.size > end


class _Reader(threading.local):
    """Reads pieces into buffers that each thread keeps, since fresh memory is slow to page in."""

    def __init__(self, pieces: list[_Piece]) -> None:
        self._stored = host.buffer(max((piece.stored_size for piece in pieces), default=0))
        self._content = host.buffer(max((piece.frame.size for piece in pieces), default=0))

    def read(self, piece: _Piece) -> memoryview:
        """Return the verified content, which is valid until this thread's next call."""
        stored = self._stored[: piece.stored_size]
        try:
            with open(piece.layer, "rb") as file:
                file.seek(piece.position)
                stored = stored[: file.readinto(stored)]
        except FileNotFoundError as error:
            raise BadLayer(f"{piece.layer.name} is missing") from error
        if hashlib.sha256(stored).hexdigest() != piece.frame.sha256:
            raise BadLayer(f"{piece.layer.name} is damaged: a frame has the wrong hash")
        content = self._content[: piece.frame.size]
        decompress_into(content, stored, piece.layer)
        return content


class _NewTree:
    """The folder that is being filled. Any thread makes a subfolder when it first needs it."""

    def __init__(self, root: Path) -> None:
        root.mkdir()
        self.root = str(root)
        self._made = {""}

    def place(self, path: str) -> str:
        """Return where to put a new entry, having made the folders that lead there."""
        self.make_folder(path.rpartition("/")[0])
        return f"{self.root}/{path}"

    def make_folder(self, path: str) -> None:
        if path not in self._made:
            with contextlib.suppress(FileExistsError):  # another thread was first
                os.mkdir(self.place(path))
            self._made.add(path)


def whole(file: Path, index: Index) -> Source:
    """Take every entry of a layer."""
    return Source(file, index.frames, index.entries)


def unpack(
    sources: Sequence[Source],
    folder: Path,
    prefix: Path,
    threads: int,
    pace: Pace,
    linker: Linker | None = None,
) -> None:
    """Write the entries into a new `folder`, relocated for their final place, `prefix`.

    One that the `linker` is offered becomes a link, or is left out if no relative has it sound.
    """
    entries = [entry for source in sources for entry in source.entries]
    folders = folders_of(entries)
    _refuse_clashes(entries, folders)
    tree = _NewTree(folder)
    skipped = linker.offered if linker else ()
    pieces = [piece for source in sources for piece in _pieces(source, skipped)]
    # Made first, so that one which is removed between two pieces does not come back with a hole.
    cut = {entry.path: entry for piece in pieces for entry in piece.entries if piece.cuts(entry)}
    for entry in cut.values():
        os.close(_create(entry, tree))
    reader, writeback = _Reader(pieces), Writeback(sum(entry.size for entry in entries))
    pieces.sort(key=lambda piece: len(piece.entries))
    writes = [functools.partial(_write, piece, reader, tree, writeback) for piece in pieces]
    links = _linking_jobs(sources, linker, tree) if linker else ()
    share_out([*writes, *links], threads, pace)
    for name in folders:  # those that hold no file are still missing
        tree.make_folder(name)
    for entry in entries:
        if entry.prefixes:
            pace()
            relocate.relocate(f"{folder}/{entry.path}", entry, prefix)
        elif entry.kind == LINK:  # made last, so that nothing is ever written through one
            host.make_link(entry.link, folder / entry.path)


def folders_of(entries: list[Entry]) -> list[str]:
    """List every folder that the entries need, parents first."""
    folders = {""}
    for entry in entries:
        name = entry.path if entry.kind == FOLDER else entry.path.rpartition("/")[0]
        while name not in folders:
            folders.add(name)
            name = name.rpartition("/")[0]
    return sorted(folders)[1:]


def _refuse_clashes(entries: list[Entry], folders: list[str]) -> None:
    taken = set(folders)
    for entry in entries:
        if entry.kind != FOLDER:
            if entry.path in taken:
                raise BadLayer(f"the layers hold {entry.path!r} twice, or reach through it")
            taken.add(entry.path)


def _pieces(source: Source, skipped: Container[str]) -> Iterator[_Piece]:
    regular = [
        entry
        for entry in source.entries
        if entry.kind not in (LINK, FOLDER) and entry.path not in skipped
    ]
    starts = [entry.offset for entry in regular]
    ends = [entry.offset + entry.size for entry in regular]
    position = offset = 0
    for frame in source.frames:
        first = bisect.bisect_left(ends, offset)
        last = bisect.bisect_left(starts, offset + frame.size)
        if first < last:
            yield _Piece(source.file, position, offset, frame, regular[first:last])
        position += frame.stored_size
        offset += frame.size


def _linking_jobs(
    sources: Sequence[Source], linker: Linker, tree: _NewTree
) -> Iterator[Callable[[], None]]:
    for source in sources:
        offered = [entry for entry in source.entries if entry.path in linker.offered]
        for start in range(0, len(offered), _LINKS_AT_A_TIME):
            batch = offered[start : start + _LINKS_AT_A_TIME]
            yield functools.partial(_link, source.file.name, batch, linker, tree)


def _link(layer: str, entries: list[Entry], linker: Linker, tree: _NewTree) -> None:
    for folder in {entry.path.rpartition("/")[0] for entry in entries}:
        tree.make_folder(folder)
    linker.link(layer, entries)


def _write(piece: _Piece, reader: _Reader, tree: _NewTree, writeback: Writeback) -> None:
    data = reader.read(piece)
    for entry in piece.entries:
        start = entry.offset - piece.offset
        part, skipped = data[max(start, 0) : start + entry.size], max(-start, 0)
        fd = _open(entry, tree) if piece.cuts(entry) else _create(entry, tree)
        try:
            if skipped:
                os.lseek(fd, skipped, os.SEEK_SET)
            written = 0
            while written < len(part):
                written += os.write(fd, part[written:])
            writeback.wrote(f"{tree.root}/{entry.path}", fd, skipped, written)
        finally:
            os.close(fd)


def _create(entry: Entry, tree: _NewTree) -> int:
    mode = 0o777 if entry.kind == PROGRAM else 0o666
    return os.open(tree.place(entry.path), host.WRITE_FLAGS, mode)


def _open(entry: Entry, tree: _NewTree) -> int:
    return os.open(f"{tree.root}/{entry.path}", host.WRITE_FLAGS & ~os.O_CREAT)
