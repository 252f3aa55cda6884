"""A store's entries: who needs each, and which may go.

For an entry ID a store holds the tree `ID`, its record `ID.json`, its `ID.seal`, an `ID.lock` while
someone works on it, an `ID.wanted` while another waits for that, and an `ID.SLOT.claim` for each
task that uses it. Launchers of different releases share a store, so an entry whose record has
another format is left alone.
"""

import contextlib
import errno
import hashlib
import json
import os
import re
import time
from collections.abc import Collection, Container, Iterator
from pathlib import Path
from typing import Any

from boincwrap import files
from boincwrap.formats import layout
from boincwrap.formats.job import Tree
from boincwrap.host import Lock, host
from boincwrap.store import sharing
from boincwrap.store.seal import Seal
from boincwrap.store.sharing import Relative

FORMAT = 1
_ID_DIGITS = 10
_ID = re.compile(rf"[0-9a-f]{{{_ID_DIGITS}}}(?=\.|$)")


def entry_id(tree: Tree) -> str:
    """Name a tree by its contents."""
    return _digest(" ".join([str(FORMAT), *(layer.index_sha256 for layer in tree.layers)]))


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:_ID_DIGITS]


def _exists(path: str) -> bool:
    """Tell whether a file exists. Unlike `os.path.exists`, take no disk error for a no."""
    try:
        os.stat(path)
    except OSError as error:
        return error.errno == errno.EIO
    return True


def _is_live(claim: Path) -> bool:
    """Tell whether the slot that a claim names still has its half."""
    try:
        slot = os.fsdecode(files.read(claim))
    except FileNotFoundError:
        return False
    entry = claim.name.partition(".")[0]
    return bool(slot) and _exists(os.path.join(slot, layout.CLAIMS, entry))


class Catalog:
    """The entries of the store in the folder `root`."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def lock(self, entry: str) -> Lock:
        return host.lock(self.root / f"{entry}.lock")

    def record(self, entry: str, layer_files: list[Path]) -> None:
        """Write an entry's record. Do it before unpacking, so that no tree is of unknown origin."""
        fields = {"format": FORMAT, "layers": [file.name for file in layer_files]}
        if self._read_record(entry) != fields:
            files.write(self.root / f"{entry}.json", json.dumps(fields).encode())

    def lists(self, entry: str, layers: Collection[str]) -> bool:
        """Tell whether an entry's record names just these layers."""
        return self._layers(entry) == set(layers)

    def claim(self, entry: str, slot: Path) -> None:
        """Keep an entry for the task in this slot.

        The claim needs a file in the slot too, so it ends when the client empties the slot.
        """
        (slot / layout.CLAIMS).mkdir(exist_ok=True)
        (slot / layout.CLAIMS / entry).touch()
        self._claim_file(entry, slot).write_bytes(os.fsencode(slot))
        os.utime(self.root / f"{entry}.json")  # its last use

    def release(self, entry: str, slot: Path) -> None:
        """End the slot's claim on an entry."""
        (slot / layout.CLAIMS / entry).unlink(missing_ok=True)
        self._claim_file(entry, slot).unlink(missing_ok=True)

    def is_claimed(self, entry: str) -> bool:
        return any(map(_is_live, self._claims(entry)))

    def relatives(self, entry: str, layers: Collection[str]) -> list[str]:
        """List the other sealed entries that have one of these layers."""
        return [
            other
            for other in self._entries()
            if other != entry and Seal(self.root / other).exists()
            if not self._layers(other).isdisjoint(layers)
        ]

    def relative(self, entry: str) -> Relative:
        return Relative(self.root / entry, self._layers(entry))

    def evict(
        self, keep: Container[str], disk_is_short: bool = False, locked: Container[str] = ()
    ) -> Iterator[str]:
        """Remove leftovers, and unclaimed entries whose app version has left the project folder.

        When the disk is short every unclaimed entry may go, the least recently used first. Yields
        after each, so that the caller can stop when it has room. `locked` are those of `keep` whose
        locks the caller holds.
        """
        sharing.remove_held(self.root)
        for entry in self._entries():
            if entry in keep:
                continue
            with contextlib.suppress(OSError):  # another's files, or a disk with no room for a lock
                with contextlib.ExitStack() as held:
                    if not (self._try_lock(entry, held) and self._may_go(entry, disk_is_short)):
                        continue
                    # The next task of a relative that is busy reads its files, and clears them.
                    relatives = [
                        self.relative(other)
                        for other in self.relatives(entry, self._layers(entry))
                        if other in locked or self._try_lock(other, held)
                    ]
                    with sharing.restamping(relatives):
                        self._remove(entry)
                yield entry

    def _try_lock(self, entry: str, held: contextlib.ExitStack) -> bool:
        lock = self.lock(entry)
        if not lock.try_acquire():
            return False
        held.callback(lock.release)
        return True

    def _may_go(self, entry: str, disk_is_short: bool) -> bool:
        """Tidy up after an entry's dead tasks, and tell whether to remove it."""
        record = self._read_record(entry)
        if record is not None and record.get("format") != FORMAT:
            return False
        if record is None and (self.root / entry).exists():
            return False  # we write the record first, so this tree is not ours
        files.remove(self.root / f"{entry}.repair")
        for claim in self._claims(entry):
            if _is_live(claim):
                return False
            claim.unlink(missing_ok=True)
        published = record and all((self.root.parent / name).exists() for name in record["layers"])
        return disk_is_short or not (published and Seal(self.root / entry).exists())

    def _remove(self, entry: str) -> None:
        Seal(self.root / entry).remove()
        sharing.remove_tree(self.root / entry)
        for path in self.root.glob(f"{entry}.*"):
            if path.suffix != ".lock":
                files.remove(path)

    def _claims(self, entry: str) -> list[Path]:
        return list(self.root.glob(f"{entry}.*.claim"))

    def _layers(self, entry: str) -> frozenset[str]:
        """Name an entry's layers, if its record can be read and has our format."""
        with contextlib.suppress(OSError):
            record = self._read_record(entry)
            if record and record.get("format") == FORMAT:
                return frozenset(record["layers"])
        return frozenset()

    def _entries(self) -> list[str]:
        if not self.root.is_dir():
            return []
        names = {found[0] for name in os.listdir(self.root) if (found := _ID.match(name))}
        return sorted(names, key=self._last_use)

    def _last_use(self, entry: str) -> float:
        try:
            used = (self.root / f"{entry}.json").stat().st_mtime
        except OSError:
            return 0
        # A time in the future dates from before the clock was set back.
        return used if used <= time.time() else 0

    def _claim_file(self, entry: str, slot: Path) -> Path:
        return self.root / f"{entry}.{_digest(str(slot))}.claim"

    def _read_record(self, entry: str) -> dict[str, Any] | None:
        try:
            record = json.loads(files.read(self.root / f"{entry}.json"))
        except FileNotFoundError:
            return None
        except ValueError:
            return {}
        return record if isinstance(record, dict) else {}
