"""Tells what each source is, and streams its results."""

import codecs
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from boincwrap_tools.errors import UserError
from boincwrap_tools.triage import exports, pages
from boincwrap_tools.triage.results import MAX_TEXT, Result, Unreadable

_URL = re.compile(r"(?i)https?://\S+")


def read(sources: Iterable[str]) -> Iterator[Result | Unreadable]:
    sources = list(dict.fromkeys(sources))
    for source in sources:
        if not _URL.fullmatch(source) and not os.path.exists(source):
            raise UserError(f"{source} is no file, folder or link")
    fetcher = pages.Fetcher()
    for source in sources:
        if _URL.fullmatch(source):
            yield fetcher.fetch(source)
        elif os.path.isdir(source):
            for path in _files(source):
                yield from _read_file(path, None)
        else:
            yield from _read_file(Path(source), fetcher)


def _files(folder: str) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        if "stderr.txt" in names and "init_data.xml" in names:  # a slot, which holds much else
            folders[:], names = [], ["stderr.txt"]
        paths = (Path(parent, name) for name in sorted(names) if not name.startswith("."))
        yield from (path for path in paths if not path.is_fifo())


def _read_file(path: Path, fetcher: pages.Fetcher | None) -> Iterator[Result | Unreadable]:
    """Only a file that the user has named may send us to its links; a log in a folder may not."""
    try:
        with open(path, "rb") as raw:
            start = raw.read(1 << 14)
        is_utf16 = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        encoding = "utf-16" if is_utf16 else "utf-8-sig"
        head = start.decode(encoding, "replace")
        # mysql does not escape a carriage return, so that ends a row only if it ends the first.
        newline = None if re.match(r"[^\r\n]*\r(?!\n)", head) else "\n"
        with open(path, encoding=encoding, errors="replace", newline=newline) as file:
            if exports.is_export(head):
                yield from exports.read(file, str(path))
            elif pages.is_page(head):
                yield pages.parse(file.read(8 * MAX_TEXT), str(path))
            elif (
                fetcher
                and head.split()
                and all(map(_URL.fullmatch, head.split()[:-1] or head.split()))
            ):
                yield from map(fetcher.fetch, dict.fromkeys(file.read().split()))
            else:
                tail = ""
                while chunk := file.read(MAX_TEXT):
                    tail = (tail + chunk)[-MAX_TEXT:]
                yield Result(str(path), tail)
    except (OSError, UnicodeError) as error:
        yield Unreadable(str(path), getattr(error, "strerror", None) or str(error))
