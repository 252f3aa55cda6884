"""Trees that have a layer in common are *relatives*, and share its files by hard links.

Making or removing a link moves the file's change time under all its names. So whoever does that
holds the relatives' locks and amends their seals, or their tasks would take it for damage.
"""

import contextlib
import operator
import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from boincwrap import files
from boincwrap.formats.layer import Entry
from boincwrap.host import host
from boincwrap.store import contents, seal
from boincwrap.store.seal import Seal

Linked = dict[str, os.stat_result]  # the status of each new link, by its path in its tree

_HELD = "held"  # a folder of the store
_apart_from_links = operator.attrgetter("st_dev", "st_ino", "st_mode", "st_size", "st_mtime_ns")


class CannotLink(Exception):
    """The file system has refused a hard link."""


class Relative:
    """A tree as it is now, before links to its files come or go."""

    def __init__(self, folder: Path, layers: Collection[str]) -> None:
        self.layers = layers  # the names of their files
        self._seal = Seal(folder)
        self._root = str(folder)
        self._stamps: dict[str, int] = {}
        with contextlib.suppress(OSError):
            self._stamps = self._seal.read() or {}
        self._sound = {
            path: found
            for path, found in seal.statuses(folder, self._stamps).items()
            if seal.stamp(found) == self._stamps[path]
        }

    def offer(self, entry: Entry, read_only: bool) -> str | None:
        """Return the path of its file for an entry of a common layer, if that may be shared."""
        if entry.path not in self._stamps or not contents.is_verbatim(entry):
            return None
        path = f"{self._root}/{entry.path}"
        if found := self._sound.get(entry.path):
            return path if contents.fits(found, entry, read_only) else None
        found = seal.status(path)
        if found and contents.is_as_unpacked(path, entry, read_only):
            self._sound[entry.path] = found
            return path
        return None

    def restamp(self, linked: Linked) -> None:
        """Enter the new change times of the files that are otherwise as they were."""
        stamps = dict(self._stamps)
        for path, before in self._sound.items():
            if _is_same(linked.get(path), before):
                stamps[path] = seal.stamp(linked[path])
            elif _is_same(now := seal.status(f"{self._root}/{path}"), before):
                stamps[path] = seal.stamp(now)
        if stamps != self._stamps:
            with contextlib.suppress(OSError):  # then its next task reads the files to find out
                self._seal.amend(stamps)


def _is_same(now: os.stat_result | None, before: os.stat_result) -> bool:
    return now is not None and _apart_from_links(now) == _apart_from_links(before)


@contextlib.contextmanager
def restamping(relatives: Sequence[Relative]) -> Iterator[Linked]:
    """Let the block make and remove links to the relatives' files.

    What it enters about its new links saves a look at the same files under their old names.
    """
    linked: Linked = {}
    try:
        yield linked
    finally:
        for relative in relatives:
            relative.restamp(linked)


def link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError as error:
        raise CannotLink from error


def remove_tree(folder: Path) -> None:
    """Remove a tree, even while a relative's tasks run.

    Windows deletes no name of a library that is loaded under another name, but it lets the name
    move. Such files wait in a folder of the store for `remove_held`.
    """

    def unlink_or_move(path: Path | str) -> None:
        try:
            host.unlink(path)
        except PermissionError:
            (folder.parent / _HELD).mkdir(exist_ok=True)
            os.rename(path, folder.parent / _HELD / os.urandom(8).hex())

    files.remove(folder, unlink_or_move)


def remove_held(store: Path) -> None:
    """Remove those of the files that had to wait which are no longer in use."""
    for path, _ in files.walk(store / _HELD):
        with contextlib.suppress(OSError):
            host.unlink(path)
    with contextlib.suppress(OSError):
        (store / _HELD).rmdir()
