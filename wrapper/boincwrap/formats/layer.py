"""The layer format, for its writer and its reader.

A layer is a `.tar.zst` that standard tools open. The tar stream is cut into independent frames,
which may cut through a file. A skippable frame at the end holds the index, so that the launcher
never parses tar. The last four bytes are the index's length.
"""

import contextlib
import hashlib
import json
import os
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import zstandard

FORMAT = 1
FRAME_BYTES = 8 << 20
_MAX_INDEX_BYTES = 1 << 28
_SKIPPABLE_MAGIC = 0x184D2A5B
_UNSAFE_NAMES = frozenset(("", ".", ".."))
_DRIVE = re.compile(r"\w:")

FILE, PROGRAM, LINK, FOLDER = "file", "program", "link", "folder"


class BadLayer(Exception):
    """The file is not the layer that the job names, or breaks the format's rules."""


class Entry(NamedTuple):
    path: str
    kind: str
    offset: int = 0  # of its data in the tar stream
    size: int = 0
    crc: int = 0  # finds damage in an unpacked file; the frames' hashes guard the unpacking
    link: str = ""
    prefixes: tuple[int, ...] = ()  # where the placeholder stands in its data
    binary: bool = False  # then those are C strings, which must keep their length


class ZstdFrame(NamedTuple):
    stored_size: int
    size: int
    sha256: str


@dataclass(frozen=True)
class Index:
    frames: list[ZstdFrame]
    entries: list[Entry]

    def encode(self, level: int = 19) -> tuple[bytes, str]:
        """The layer's last frame, and the hash by which a job pins the whole layer."""
        fields = {"format": FORMAT, "frames": self.frames, "entries": self.entries}
        data = zstandard.compress(json.dumps(fields, separators=(",", ":")).encode(), level)
        header = struct.pack("<II", _SKIPPABLE_MAGIC, len(data) + 4)
        return header + data + struct.pack("<I", len(data)), hashlib.sha256(data).hexdigest()


def read_index(path: Path, sha256: str) -> Index:
    try:
        with open(path, "rb") as file:
            end = file.seek(-4, os.SEEK_END)
            (length,) = struct.unpack("<I", file.read(4))
            file.seek(end - length)
            data = file.read(min(length, _MAX_INDEX_BYTES))
    except OSError as error:
        raise BadLayer(f"{path.name} is missing or cut short") from error
    if hashlib.sha256(data).hexdigest() != sha256:
        raise BadLayer(f"{path.name} is damaged: its index has the wrong hash")
    fields = json.loads(decompress(data, _MAX_INDEX_BYTES, path))
    if fields["format"] != FORMAT:
        raise BadLayer(f"{path.name} has the unknown format {fields['format']}")
    index = Index([*map(ZstdFrame._make, fields["frames"])], [*map(Entry._make, fields["entries"])])
    _check(index, path.name)
    return index


def decompress(data: bytes, limit: int, layer: Path) -> bytes:
    with _checked_frame(data, limit, layer):
        return zstandard.decompress(data)


def decompress_into(buffer: memoryview, data: memoryview, layer: Path) -> None:
    """Fill the buffer with a frame's content, which must be of exactly that size."""
    with _checked_frame(data, len(buffer), layer):
        if zstandard.ZstdDecompressor().stream_reader(data).readinto(buffer) < len(buffer):
            raise BadLayer(f"{layer.name} holds a frame that is smaller than it declares")


@contextlib.contextmanager
def _checked_frame(data: bytes | memoryview, limit: int, layer: Path) -> Iterator[None]:
    """Refuse a frame of more than `limit` bytes, and put zstd's errors down to the layer."""
    try:
        if not 0 <= zstandard.frame_content_size(data) <= limit:
            raise BadLayer(f"{layer.name} holds a frame that is larger than it declares")
        yield
    except zstandard.ZstdError as error:
        raise BadLayer(f"{layer.name} is damaged: {error}") from error


def _check(index: Index, name: str) -> None:
    if any(frame.size > FRAME_BYTES for frame in index.frames):
        raise BadLayer(f"{name} declares a frame of more than {FRAME_BYTES} bytes")
    position, end = 0, sum(frame.size for frame in index.frames)
    for entry in index.entries:
        leads_out = entry.kind == LINK and not link_stays_inside(entry.path, entry.link)
        if leads_out or _is_unsafe(entry.path):
            raise BadLayer(f"{name} has an entry that leads outside its folder: {entry.path!r}")
        if entry.offset < position or not 0 <= entry.size <= end - entry.offset:
            raise BadLayer(f"{name} declares more data for {entry.path!r} than it holds")
        position = entry.offset + entry.size


def _is_unsafe(path: str) -> bool:
    if "\\" in path or "\0" in path or _DRIVE.match(path):
        return True
    return not _UNSAFE_NAMES.isdisjoint(path.split("/"))


def link_stays_inside(path: str, target: str) -> bool:
    """It may climb only first, through real folders: `..` after a link could go anywhere."""
    climb = re.match(r"(\.\.(/|$))*", target)
    assert climb
    rest = target[climb.end() :].removeprefix("./").rstrip("/")
    inside = climb[0].count("..") <= path.count("/")
    return inside and target[:1] != "/" and (rest == "." or not (rest and _is_unsafe(rest)))


def disk_bytes(entries: list[Entry]) -> int:
    """What they occupy in blocks of 4 KiB."""
    return sum(max(1, -(-entry.size // 4096)) * 4096 for entry in entries)
