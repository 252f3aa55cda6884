"""The things that go into a layer."""

import functools
import os
import posixpath
import stat
from dataclasses import dataclass
from pathlib import Path

from boincwrap.formats.layer import FILE, FOLDER, PROGRAM


@dataclass(frozen=True)
class Item:
    """A file, link or folder that goes into a layer."""

    path: str  # in the layer
    source: Path | None = None  # None for a link or a folder
    kind: str = FILE
    link: str = ""

    @functools.cached_property
    def size(self) -> int:
        return self.source.stat().st_size if self.source else 0

    @property
    def target(self) -> str:
        """The path that a link leads to, or any other item's own."""
        if not self.link:
            return self.path
        return posixpath.normpath(posixpath.join(posixpath.dirname(self.path), self.link))


def of_file(path: str, source: Path, status: os.stat_result | None = None) -> Item:
    """The item for an empty folder, or for a file, which is a program if its owner may run it."""
    mode = (status or source.stat()).st_mode
    if stat.S_ISDIR(mode):
        return Item(path, kind=FOLDER)
    return Item(path, source, PROGRAM if mode & stat.S_IXUSR else FILE)
