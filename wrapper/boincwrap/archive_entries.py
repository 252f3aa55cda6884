"""Reads the entries of a zip, or of a tar (plain, gz, bz2, xz, zst), and believes no header.

An entry never gives more bytes than its size, and headers cannot take much memory or time.
"""

import bz2
import contextlib
import copy
import gzip
import io
import lzma
import os
import re
import stat
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import zstandard

from boincwrap.files import CHUNK_BYTES

_LONGEST_LINK = 4096
_ZIP_ENTRY_MAGIC = b"PK\x01\x02"
_ZIP_HEADER_BYTES = 512  # on average
_TAR_HEADER_BYTES = 8192  # on average
_LARGEST_TAR_HEADER = 1 << 20
_MOST_GLOBAL_FIELDS = 100  # tarfile copies them into every entry


class BadArchive(Exception):
    """It is damaged, is no archive, is too large, or reaches outside its folder."""


DAMAGE = (
    tarfile.TarError,
    zipfile.BadZipFile,
    zstandard.ZstdError,
    lzma.LZMAError,
    zlib.error,
    EOFError,
    RuntimeError,  # zipfile's word for an encrypted entry or an unknown method
    # What the readers raise for nonsense in a header.
    struct.error,
    ValueError,
    IndexError,
    OverflowError,
)


@dataclass(frozen=True)
class ArchiveEntry:
    name: str
    mode: int  # with the file's type, which is 0 for what is not unpacked, such as a device
    size: int = 0
    link: str = ""  # a regular file that has one is a hard link
    chunks: Iterable[bytes] = ()  # can be read only until the next entry is asked for


def read(archive: Path, most_entries: int) -> Iterator[ArchiveEntry]:
    """Yield the entries in order. A zip that lists more than `most_entries` is refused at once."""
    if not _is_zip(archive):
        yield from _tar_entries(archive)
        return
    with _open_zip(archive, most_entries) as opened:
        for info in opened.infolist():
            yield _zip_entry(opened, info)


def unpacked_size(archive: Path, most_entries: int) -> int:
    """Count a zip's unpacked bytes. A tar would have to be read whole, so its size stands in."""
    with contextlib.suppress(BadArchive, *DAMAGE):  # unpacking will report it
        if _is_zip(archive):
            with _open_zip(archive, most_entries) as opened:
                return sum(info.file_size for info in opened.infolist())
    return archive.stat().st_size


def _is_zip(archive: Path) -> bool:
    with open(archive, "rb") as file:
        return file.read(2) == b"PK" and zipfile.is_zipfile(archive)


class _ZipSource(io.BufferedReader):
    """A zip's file, which checks the list of entries before zipfile makes an object of each.

    zipfile fetches that list in one read, and ignores the count that the archive states.
    """

    most_entries: int | None = None  # None once the list has been read

    def read(self, size: int | None = -1, /) -> bytes:
        if self.most_entries is None:
            return super().read(size)
        if (size or 0) <= self.most_entries * _ZIP_HEADER_BYTES + CHUNK_BYTES:
            data = super().read(size)
            if data.count(_ZIP_ENTRY_MAGIC) <= self.most_entries:
                return data
        raise BadArchive(f"it has more than {self.most_entries} entries")


@contextlib.contextmanager
def _open_zip(archive: Path, most_entries: int) -> Iterator[zipfile.ZipFile]:
    with _ZipSource(io.FileIO(archive)) as source:
        source.most_entries = most_entries
        with zipfile.ZipFile(source) as opened:
            source.most_entries = None
            yield opened


def _zip_entry(opened: zipfile.ZipFile, info: zipfile.ZipInfo) -> ArchiveEntry:
    mode = info.external_attr >> 16
    if info.is_dir():
        return ArchiveEntry(info.filename, stat.S_IFDIR)
    if stat.S_ISLNK(mode):
        if info.file_size > _LONGEST_LINK:
            raise BadArchive(f"its link {info.filename!r} is too long")
        return ArchiveEntry(
            info.filename, mode, link=os.fsdecode(b"".join(_zip_chunks(opened, info)))
        )
    if not stat.S_IFMT(mode):
        mode |= stat.S_IFREG
    return ArchiveEntry(info.filename, mode, info.file_size, chunks=_zip_chunks(opened, info))


def _zip_chunks(opened: zipfile.ZipFile, info: zipfile.ZipInfo) -> Iterator[bytes]:
    """Yield an entry's content.

    zipfile expands bzip2 and LZMA in memory without a limit, so it only hands us their raw bytes.
    """
    readable = info
    if info.compress_type in (zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA):
        readable = copy.copy(info)
        readable.compress_type, readable.file_size = zipfile.ZIP_STORED, info.compress_size
        del readable.CRC
    with opened.open(readable) as source:
        content = _expanding(source, info.compress_type)
        left, checksum = info.file_size, 0
        while left and (chunk := content.read(min(left, CHUNK_BYTES))):
            left, checksum = left - len(chunk), zlib.crc32(chunk, checksum)
            yield chunk
    if checksum != info.CRC:
        raise zipfile.BadZipFile(f"{info.filename!r} does not match its checksum")


def _expanding(source: IO[bytes], method: int) -> IO[bytes] | io.BufferedIOBase:
    """Wrap raw bzip2 or LZMA data in a reader that expands no more than it is asked for."""
    if method == zipfile.ZIP_BZIP2:
        return bz2.BZ2File(source)
    if method != zipfile.ZIP_LZMA:
        return source
    packed, dictionary_bytes = struct.unpack("<4xBI", source.read(9))  # the zip's own header
    bits = {"lc": packed % 9, "lp": packed // 9 % 5, "pb": packed // 45}
    filters = [{"id": lzma.FILTER_LZMA1, "dict_size": dictionary_bytes, **bits}]
    return lzma.LZMAFile(source, format=lzma.FORMAT_RAW, filters=filters)


class _TarSource(io.BytesIO):
    """A tar's bytes, which go only forwards, and only as far as `allowance` lets them.

    tarfile reads a header of any length into memory, and follows a negative size backwards.
    """

    def __init__(self, stream: io.BufferedIOBase | zstandard.ZstdDecompressionReader) -> None:
        self.allowance = _LARGEST_TAR_HEADER
        self.last_block = b""
        self._stream = stream
        self._position = 0

    def read(self, size: int | None = -1, /) -> bytes:
        if size is None or not 0 <= size <= self.allowance:
            raise BadArchive("its headers are too long, or do not match its contents")
        data = self._stream.read(size)
        self.last_block = data[-tarfile.BLOCKSIZE :]
        self.allowance -= len(data)
        self._position += len(data)
        return data

    def seek(self, position: int, whence: int = os.SEEK_SET, /) -> int:
        while position != self._position:
            if not self.read(min(position - self._position, CHUNK_BYTES)):
                raise EOFError("unexpected end of data")
        return position

    def tell(self) -> int:
        return self._position


def _decompressed(
    raw: io.BufferedReader,
) -> io.BufferedIOBase | zstandard.ZstdDecompressionReader:
    """Choose a reader by the first bytes. Each reads all the streams that pigz or lbzip2 wrote."""
    start = raw.peek(10)
    if start.startswith(b"\x1f\x8b"):
        return gzip.GzipFile(fileobj=raw)
    if re.match(rb"BZh[1-9]1AY&SY", start):
        return bz2.BZ2File(raw)
    if start.startswith((b"\xfd7zXZ", b"\x5d\0\0")):
        return lzma.LZMAFile(raw)
    if start.startswith(b"\x28\xb5\x2f\xfd"):
        return zstandard.ZstdDecompressor().stream_reader(raw, read_across_frames=True)
    return raw


def _tar_entries(archive: Path) -> Iterator[ArchiveEntry]:
    with open(archive, "rb") as raw, contextlib.closing(_decompressed(raw)) as stream:
        source, last = _TarSource(stream), tarfile.TarInfo()
        with tarfile.TarFile(fileobj=source) as opened:
            while info := opened.next():
                vars(opened)["members"].clear()  # or tarfile would keep every header
                if info.size < 0 or len(opened.pax_headers) > _MOST_GLOBAL_FIELDS:
                    raise BadArchive(f"the header of {info.name!r} is damaged")
                spare = min(source.allowance + _TAR_HEADER_BYTES, _LARGEST_TAR_HEADER)
                source.allowance = spare + info.size
                mode = _file_type(info) | info.mode & 0o777
                link = info.linkname if info.islnk() or info.issym() else ""
                yield ArchiveEntry(info.name, mode, info.size, link, _tar_chunks(opened, info))
                if not info.isreg() and opened.offset > source.tell():
                    source.seek(opened.offset)  # past content that is not unpacked
                source.allowance, last = min(source.allowance, spare), info
        if any(source.last_block):  # tarfile takes a header that it cannot read for the end
            raise BadArchive(_damage_after(last))
        while padding := stream.read(CHUNK_BYTES):  # the checksum is at a stream's very end
            yield ArchiveEntry("", 0, len(padding))


def _damage_after(last: tarfile.TarInfo) -> str:
    """Say why the header that follows this entry cannot be read."""
    if last.islnk() and last.size:
        return (
            f"data follows its hard link {last.name!r}. conda-pack writes that for files which uv "
            "has linked, so install them with UV_LINK_MODE=copy"
        )
    return "one of its headers is damaged"


def _tar_chunks(opened: tarfile.TarFile, info: tarfile.TarInfo) -> Iterator[bytes]:
    content = opened.extractfile(info)
    while content and (chunk := content.read(min(info.size, CHUNK_BYTES))):
        yield chunk


def _file_type(info: tarfile.TarInfo) -> int:
    if info.isreg() or info.islnk():
        return stat.S_IFREG
    if info.isdir():
        return stat.S_IFDIR
    return stat.S_IFLNK if info.issym() else 0
