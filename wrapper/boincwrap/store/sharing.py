"""Trees that have a layer in common are *relatives*, and share its files by hard links.

Making or removing a link moves the file's change time under all its names. So whoever does that
holds the relatives' locks and amends their seals, or their tasks would take it for damage.
"""

import contextlib
import operator
import os
from collections.abc import Collection, Container, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from boincwrap import files
from boincwrap.formats.layer import Entry
from boincwrap.host import host
from boincwrap.store import contents, seal
from boincwrap.store.seal import Seal

_Statuses = dict[str, os.stat_result]  # by the files' paths in their tree

_HELD = "held"  # a folder of the store
_apart_from_links = operator.attrgetter("st_dev", "st_ino", "st_mode", "st_size", "st_mtime_ns")


class CannotLink(Exception):
    """The file system has refused a hard link."""


class Relative(NamedTuple):
    """A sealed tree whose lock is held."""

    folder: Path
    layers: Collection[str]  # the names of their files


class _Amendment:
    """Keeps a relative's stamps true while links to its files come or go."""

    def __init__(self, relative: Relative) -> None:
        self.folder, self.layers = relative
        self._seal = Seal(relative.folder)
        self._as_read: dict[str, int] = {}
        with contextlib.suppress(OSError):
            self._as_read = self._seal.read() or {}
        self.stamps = dict(self._as_read)

    def sound_files(self, paths: Collection[str]) -> _Statuses:
        """Look at these files, and return those that nothing has touched."""
        found = seal.statuses(self.folder, paths).items()
        return {path: each for path, each in found if seal.stamp(each) == self.stamps.get(path)}

    def can_give(self, entry: Entry, sound: _Statuses, read_only: bool) -> bool:
        """Tell whether its file may be shared. A touched one joins `sound` if it is intact."""
        if found := sound.get(entry.path):
            return contents.fits(found, entry, read_only)
        path = f"{self.folder}/{entry.path}"
        found = seal.status(path) if entry.path in self.stamps else None
        if found and contents.is_as_unpacked(path, entry, read_only):
            sound[entry.path] = found
            return True
        return False

    def restamp(self, sound: _Statuses, links: _Statuses) -> None:
        """Enter the new change times of the files that are otherwise as they were.

        The status of a new link saves a look at the same file under its old name.
        """
        for path, before in sound.items():
            if _is_same(links.get(path), before):
                self.stamps[path] = seal.stamp(links[path])
            elif _is_same(now := seal.status(f"{self.folder}/{path}"), before):
                self.stamps[path] = seal.stamp(now)

    def save(self) -> None:
        if self.stamps != self._as_read:
            with contextlib.suppress(OSError):  # then its next task reads the files to find out
                self._seal.amend(self.stamps)


def _is_same(now: os.stat_result | None, before: os.stat_result) -> bool:
    return now is not None and _apart_from_links(now) == _apart_from_links(before)


@contextlib.contextmanager
def restamping(relatives: Sequence[Relative]) -> Iterator[None]:
    """Let the block remove links to any of the relatives' files."""
    looks = [(each, each.sound_files(each.stamps)) for each in map(_Amendment, relatives)]
    try:
        yield
    finally:
        for each, sound in looks:
            each.restamp(sound, {})
            each.save()


class Linker:
    """Gives a new tree its relatives' files, from any thread. It must be closed."""

    def __init__(
        self, relatives: Sequence[Relative], offered: Container[str], folder: Path, read_only: bool
    ) -> None:
        self.offered = offered  # the paths to take from them
        self.stamps: dict[str, int] = {}  # of the links that it has made
        self._donors = [*map(_Amendment, relatives)]
        self._folder = folder
        self._read_only = read_only

    def link(self, layer: str, entries: list[Entry]) -> None:
        """Link those of a layer's entries that are sound in a relative. Their folders exist."""
        paths = [entry.path for entry in entries]
        # Several may have one file under as many names, so all are looked at before any link.
        looks = [(each, each.sound_files(paths)) for each in self._donors if layer in each.layers]
        try:
            for donor, sound in looks:
                if given := [e.path for e in entries if donor.can_give(e, sound, self._read_only)]:
                    link(donor.folder, self._folder, given)
                    taken = set(given)
                    entries = [entry for entry in entries if entry.path not in taken]
        finally:
            links = seal.statuses(self._folder, paths)
            for each, sound in looks:
                each.restamp(sound, links)
        self.stamps.update(zip(links, map(seal.stamp, links.values()), strict=True))

    def close(self) -> None:
        """Amend the seals. A second call does nothing."""
        while self._donors:
            self._donors.pop().save()


def link(source: Path, target: Path, paths: list[str]) -> None:
    """Give files of one tree the same paths in another."""
    try:
        host.make_hard_links(source, target, paths)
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
