"""One tree of layers, unpacked in a store. Its user holds the entry's lock.

The tree is written at its final path, and counts only once it is sealed.
"""

import contextlib
import functools
import os
from collections.abc import Callable, Container, Sequence, Set
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, TypeVar

from boincwrap import files
from boincwrap.files import Pace
from boincwrap.formats.job import MB, Tree
from boincwrap.formats.layer import FOLDER, LINK, BadLayer, Entry, disk_bytes, read_index
from boincwrap.host import host
from boincwrap.store import contents, relocate, seal, sharing, unpack
from boincwrap.store.seal import Seal
from boincwrap.store.sharing import Linker, Relative
from boincwrap.store.threads import share_out
from boincwrap.store.unpack import Source

T = TypeVar("T")

_SMALL_BYTES = 4 * MB

_TRIES = 4  # to write a file that a scanner or a cleaner takes away


class PathTooLong(Exception):
    """The tree cannot work in this place."""


class KeepsVanishing(Exception):
    """The tree cannot be written, since something removes its files meanwhile."""


class Loan(NamedTuple):
    """What a new tree expects of its relatives."""

    relatives: Sequence[Relative]
    offered: Set[str]
    make_room: Callable[[Set[str]], None]  # for offered files that turn out to be damaged


_NO_LOAN = Loan((), frozenset(), lambda _: None)


@dataclass(frozen=True)
class Installed:
    """A tree at its place in a store, whether or not it is there yet."""

    tree: Tree
    folder: Path
    locate: Callable[[str], Path]  # a layer's file, by its name
    read_only: bool = False  # its files, for a tree that tasks hold links into

    @property
    def seal(self) -> Seal:
        return Seal(self.folder)

    @property
    def layer_files(self) -> list[Path]:
        return [self.locate(layer.name) for layer in self.tree.layers]

    @property
    def is_small(self) -> bool:
        """Whether reading it at each start, to find what a power cut did, beats syncing it once.

        A shared tree never is, since the first release's launchers trust its seal.
        """
        return self.tree.location == "slot" and self.tree.disk_bytes <= _SMALL_BYTES

    def stamps(self) -> dict[str, int] | None:
        """Read each file's stamp. Return None unless the tree is sealed."""
        return self.seal.read()

    def bytes_of(self, paths: Container[str]) -> int:
        """Count the disk space that these files of the tree take."""
        return disk_bytes([entry for entry in self._entries if entry.path in paths])

    def changed(self, stamps: dict[str, int]) -> set[str]:
        """Find the files that have been touched since they were stamped, or are missing."""

        def among(paths: Sequence[str]) -> set[str]:
            now = zip(paths, host.statuses(self.folder, paths), strict=True)
            return {path for path, found in now if not found or seal.stamp(found) != stamps[path]}

        return host.search(among, list(stamps))

    def clear(self, stamps: dict[str, int], touched: set[str], pace: Pace) -> set[str]:
        """Find the touched files that are as they should be, and give them new `stamps`.

        A backup touches files in this way, and so does whoever removes a relative.
        """
        cleared = set()
        for entry in self._entries:
            if entry.path in touched:
                pace()
                path = f"{self.folder}/{entry.path}"
                before = seal.stamp(seal.status(path))
                if contents.is_as_unpacked(path, entry, self.read_only):
                    stamps[entry.path] = before
                    cleared.add(entry.path)
        if cleared:
            with contextlib.suppress(OSError):  # then the next task reads them again
                self.seal.write(stamps)
        return cleared

    def rotten(self, pace: Pace) -> set[str]:
        """Find the files whose bytes are wrong, whatever their times say, by reading them all."""
        found = set()
        for entry in filter(contents.is_verbatim, self._entries):
            pace()
            if contents.crc(f"{self.folder}/{entry.path}") != entry.crc:
                found.add(entry.path)
        return found

    def offered_by(self, relatives: Sequence[Relative]) -> set[str]:
        """List the files that relatives should have already. None is looked at yet."""
        return {
            entry.path
            for source in self._sources
            if any(source.file.name in relative.layers for relative in relatives)
            for entry in filter(contents.is_verbatim, source.entries)
        }

    def install(self, threads: int, pace: Pace, loan: Loan = _NO_LOAN) -> None:
        """Link the offered files, unpack the others, and seal the tree. Or leave nothing of it."""
        self._check_place()
        stamps = _despite_removals(functools.partial(self._unpack, threads, pace, loan))
        self.repair(stamps, seal.missing(stamps), threads, pace)

    def repair(self, stamps: dict[str, int], paths: Set[str], threads: int, pace: Pace) -> None:
        """Replace files by renaming, which disturbs neither running tasks nor relatives.

        A file that is taken away each time is sealed as missing, since no task may need it.
        """
        for _ in range(_TRIES):
            if not paths:
                return
            stamps = stamps | _despite_removals(
                functools.partial(self._replace, paths, threads, pace)
            )
            self.seal.write(stamps)
            paths = seal.missing(stamps)

    def remove(self, relatives: Sequence[Relative] = ()) -> None:
        """Remove the tree, its seal first."""
        self.seal.remove()
        if os.path.lexists(self.folder):
            with sharing.restamping(relatives):
                sharing.remove_tree(self.folder)

    @functools.cached_property
    def _sources(self) -> list[Source]:
        sources = []
        for layer, file in zip(self.tree.layers, self.layer_files, strict=True):
            index = read_index(file, layer.index_sha256)
            if len(index.entries) > layer.entries or disk_bytes(index.entries) > layer.disk_bytes:
                raise BadLayer(f"{layer.name} holds more than the job declares")
            sources.append(unpack.whole(file, index))
        return sources

    @property
    def _entries(self) -> list[Entry]:
        return [entry for source in self._sources for entry in source.entries]

    def _check_place(self) -> None:
        entries = self._entries
        longest = max((entry.path for entry in entries), key=len, default="")
        fault = host.path_fault(f"{self.folder}/{longest}")
        if not relocate.fits(self.folder) and any(entry.binary for entry in entries):
            fault = f"conda's binaries have room for {len(relocate.PLACEHOLDER)} bytes"
        if fault:
            length = len(os.fsencode(self.folder))
            raise PathTooLong(f"the environment's path of {length} bytes is too long: {fault}")

    def _unpack(self, threads: int, pace: Pace, loan: Loan) -> dict[str, int]:
        try:
            linker = Linker(loan.relatives, loan.offered, self.folder, self.read_only)
            written = [entry for entry in self._entries if entry.path not in loan.offered]
            with contextlib.closing(linker):
                unpack.unpack(self._sources, self.folder, self.folder, threads, pace, linker)
                stamps = linker.stamps | self._finish(written, threads, pace, linker.close)
            if damaged := loan.offered - stamps.keys():
                loan.make_room(damaged)
                stamps |= self._replace(damaged, threads, pace)
            self.seal.write(stamps)
        except BaseException:
            self.remove(loan.relatives)
            raise
        return stamps

    def _replace(self, paths: Set[str], threads: int, pace: Pace) -> dict[str, int]:
        sources = [
            replace(source, entries=[entry for entry in source.entries if entry.path in paths])
            for source in self._sources
        ]
        entries = [entry for source in sources for entry in source.entries]
        staging = self.folder.with_suffix(".repair")
        try:
            files.remove(staging)
            unpack.unpack(sources, staging, self.folder, threads, pace)
            for name in ("", *unpack.folders_of(entries)):
                _make_folder(self.folder / name)
            for entry in entries:
                if entry.kind != FOLDER:
                    _move(staging / entry.path, self.folder / entry.path)
        finally:
            files.remove(staging)
        # One thread stamps after the sync, by when a scanner has had its look at the files.
        return self._finish(entries, threads=1, pace=pace)

    def _finish(
        self, written: list[Entry], threads: int, pace: Pace, *meanwhile: Callable[[], None]
    ) -> dict[str, int]:
        """Give new files their permissions, make them durable, and return their stamps.

        The jobs in `meanwhile` are done while this waits for the disk.
        """
        regular = [entry.path for entry in written if entry.kind not in (LINK, FOLDER)]
        if self.read_only:
            for path in regular:
                file = f"{self.folder}/{path}"
                os.chmod(file, os.stat(file).st_mode & 0o555)
        stamps: dict[str, int] = {}

        def stamp() -> None:
            paths = [entry.path for entry in written]
            found = host.statuses(self.folder, paths)
            stamps.update(zip(paths, map(seal.stamp, found), strict=True))

        def sync() -> None:
            host.sync_tree(self.folder, regular, pace)

        jobs = [stamp] if self.is_small else [stamp, sync]
        share_out([*meanwhile, *jobs], threads, pace)
        return stamps


def _despite_removals(write: Callable[[], T]) -> T:
    """Call `write`, and again if a file or folder is taken away from under it."""
    for _ in range(_TRIES):
        try:
            return write()
        except FileNotFoundError as error:
            gone = os.path.basename(error.filename or "a file")
    raise KeepsVanishing(f"{gone} was removed each of the {_TRIES} times that it was unpacked")


def _make_folder(path: Path) -> None:
    if path.is_symlink() or not path.is_dir():
        files.remove(path)
        path.mkdir()
    elif not os.access(path, os.R_OK | os.W_OK | os.X_OK):
        path.chmod(0o755)


def _move(source: Path, target: Path) -> None:
    """Put the new file in place. If that has been taken away, remove the damaged one even so."""
    if target.is_dir() and not target.is_symlink():
        files.remove(target)
    try:
        host.patiently(os.replace, source, target)
    except FileNotFoundError:
        files.remove(target)
