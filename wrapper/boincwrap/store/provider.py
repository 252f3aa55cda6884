"""Gives a task its trees: waits for others' unpacking, makes room, installs or repairs, claims."""

import contextlib
import functools
import gc
import os
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass, replace
from pathlib import Path

from boincwrap import files
from boincwrap.client import links
from boincwrap.client.control import Control
from boincwrap.client.init_data import InitData
from boincwrap.files import Pace
from boincwrap.formats import layout
from boincwrap.formats.job import Job, Location, Tree
from boincwrap.host import host
from boincwrap.store import allowance, preflight, seal
from boincwrap.store.catalog import Catalog, entry_id
from boincwrap.store.installed import Installed, Loan
from boincwrap.store.locks import Locks
from boincwrap.store.preflight import Need, NoRoom
from boincwrap.store.sharing import CannotLink, Relative

_FILES_PER_FOLDER = 4  # a low guess, to count the inodes of folders that no layer lists


@dataclass(frozen=True)
class _Plan:
    """What one tree lacks."""

    target: Installed
    stamps: dict[str, int] | None  # None if it is not there at all
    damaged: Set[str] = frozenset()
    offered: Set[str] = frozenset()


def folder_of(tree: Tree, slot: Path, project_dir: str) -> Path:
    """Say where a tree is, or will be, unpacked."""
    return _catalog(tree.location, slot, project_dir).root / entry_id(tree)


def _catalog(location: Location, slot: Path, project_dir: str) -> Catalog:
    if location == "shared" and project_dir:
        return Catalog((slot / project_dir / layout.SHARED_STORE).resolve())
    return Catalog(slot / layout.SLOT_STORE)


def _disk_refusal(needs: Sequence[Need]) -> NoRoom | None:
    lacking = preflight.shortage(needs)
    return NoRoom(lacking) if lacking else None


@contextlib.contextmanager
def _without_collecting_garbage() -> Iterator[None]:
    """Spare the search for cycles among the records of a tree's files, which have none."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


class Provider:
    """One task's use of the stores."""

    def __init__(
        self, slot: Path, init: InitData, job: Job, threads: int, control: Control
    ) -> None:
        self._slot = slot
        self._init = init
        self._threads = threads
        self._control = control
        project_dir = init.project_dir
        self._in_slot = _catalog("slot", slot, project_dir)
        self._shared = _catalog("shared", slot, project_dir)
        linked_to = job.python.code if job.python and host.HAS_LINKS else None
        self._trees = {
            entry_id(tree): Installed(
                tree, folder_of(tree, slot, project_dir), self._layer, read_only=tree is linked_to
            )
            for tree in job.trees
        }
        self._seals_at_use: list[int] = []

    @property
    def is_in_use(self) -> bool:
        """Whether a step of this launch has started from the trees."""
        return bool(self._seals_at_use)

    def begin_use(self) -> None:
        """Note that a step starts from the trees as they are now."""
        self._seals_at_use = self._seals()

    def was_repaired_since_use(self) -> bool:
        """Tell whether this task or another has repaired a tree since the last step started."""
        return self._seals() != self._seals_at_use

    def missing_files(self) -> list[str]:
        """List the files that were taken away each time that they were unpacked."""
        return sorted(
            path for each in self._trees.values() for path in seal.missing(each.stamps() or {})
        )

    def bytes_for_slot(self) -> int:
        """Count what the trees will add to the slot, and so to the task's use of its disk bound."""
        return sum(
            each.tree.disk_bytes
            for each in self._trees.values()
            if each.folder.is_relative_to(self._slot) and not each.folder.exists()
        )

    def provide(self, other_needs: Sequence[Need] = (), thorough: bool = False) -> list[str]:
        """Make every tree whole, and return the files that had to be repaired."""
        self._drop_other_claims()
        donors = self._donors()
        self._evict_obsolete(but=donors)
        repaired = self._provide_with(donors, other_needs, thorough)
        if donors:
            self._evict_obsolete()
        return repaired

    def make_room(self, needs: Sequence[Need]) -> None:
        """Evict unused environments until the needs are met, or raise NoRoom."""
        self._evict_while(lambda: _disk_refusal(needs))

    def release(self) -> None:
        """Give up the task's claims, and remove what was unpacked in its slot."""
        for entry, each in self._trees.items():
            Catalog(each.folder.parent).release(entry, self._slot)
        files.remove(self._in_slot.root)

    def _donors(self) -> list[str]:
        """List the entries of the shared store that have layers of the trees which are missing."""
        found = set()
        for entry, each in self._trees.items():
            if self._is_shared(each) and not each.seal.exists():
                found.update(self._shared.relatives(entry, [f.name for f in each.layer_files]))
        return sorted(found - self._trees.keys())

    def _provide_with(
        self, donors: list[str], other_needs: Sequence[Need], thorough: bool
    ) -> list[str]:
        """Take what the donors have, or else do without them."""
        folders = [each.folder for each in self._trees.values()]
        locks = Locks(folders + [self._shared.root / entry for entry in donors], self._control)
        try:
            return locks.holding(lambda: self._provide(donors, other_needs, thorough, locks.pace))
        except CannotLink:
            fewer = []
        except NoRoom:  # evicting a donor may free more than sharing with it saves
            fewer = list(filter(self._shared.is_claimed, donors))
            if fewer == donors:
                raise
        return self._provide_with(fewer, other_needs, thorough)

    @_without_collecting_garbage()
    def _provide(
        self, donors: list[str], other_needs: Sequence[Need], thorough: bool, pace: Pace
    ) -> list[str]:
        # Each is a copy, since it keeps its layers' indexes, which take much memory.
        targets = [replace(each) for each in self._trees.values()]
        relatives = [self._shared.relative(entry) for entry in donors]

        def make_room(*plans: _Plan) -> None:
            refusal = functools.partial(self._refusal, plans, other_needs)
            self._evict_while(refusal, locked=[*self._trees, *donors])

        plans = [self._plan(each, relatives, thorough, pace) for each in targets]
        make_room(*plans)
        for number, plan in enumerate(plans):
            later = plans[number + 1 :]
            self._carry_out(plan, relatives, functools.partial(make_room, *later), pace)
        return sorted(path for plan in plans for path in plan.damaged)

    def _plan(
        self, each: Installed, relatives: list[Relative], thorough: bool, pace: Pace
    ) -> _Plan:
        stamps = each.stamps()
        if stamps is None:
            each.remove(relatives)  # what a killed launch has left
            offered = each.offered_by(relatives) if self._is_shared(each) else set()
            return _Plan(each, None, offered=offered)
        if damaged := each.changed(stamps):
            damaged -= each.clear(stamps, damaged, pace)
        if thorough or each.is_small:
            damaged |= each.rotten(pace)
        return _Plan(each, stamps, damaged)

    def _carry_out(
        self,
        plan: _Plan,
        relatives: list[Relative],
        make_room: Callable[[_Plan], None],
        pace: Pace,
    ) -> None:
        each, catalog = plan.target, Catalog(plan.target.folder.parent)
        # A record has the layers' physical names. Those rarely differ, so spare reading the links.
        if not catalog.lists(each.folder.name, [layer.name for layer in each.tree.layers]):
            catalog.record(each.folder.name, each.layer_files)
        if plan.stamps is None:
            loan = Loan(
                relatives if plan.offered else (),
                plan.offered,
                lambda damaged: make_room(_Plan(each, None, damaged)),
            )
            each.install(self._threads, pace, loan)
        elif plan.damaged:
            each.repair(plan.stamps, plan.damaged, self._threads, pace)
        catalog.claim(each.folder.name, self._slot)

    def _refusal(self, plans: Sequence[_Plan], other_needs: Sequence[Need]) -> NoRoom | None:
        """Say why there is no room. The volunteer's limits count only if the shared store grows."""
        unfinished = [plan for plan in plans if plan.stamps is None or plan.damaged]
        needs = [*other_needs, *map(self._need, unfinished)]
        refusal = _disk_refusal(needs)
        if not refusal and any(p.stamps is None and self._is_shared(p.target) for p in plans):
            return allowance.refusal(needs, self._shared.root, self._slot, self._init)
        return refusal

    def _need(self, plan: _Plan) -> Need:
        each = plan.target
        place = f"the {'project' if self._is_shared(each) else 'slot'} folder"
        entries = len(plan.damaged) or each.tree.entries
        inodes = entries + entries // _FILES_PER_FOLDER - len(plan.offered)
        if plan.damaged:
            return Need(place, each.folder.parent, each.bytes_of(plan.damaged), inodes)
        linked = each.bytes_of(plan.offered) if plan.offered else 0
        return Need(place, each.folder.parent, each.tree.disk_bytes - linked, inodes, linked)

    def _evict_obsolete(self, but: Sequence[str] = ()) -> None:
        for catalog in (self._in_slot, self._shared):
            list(catalog.evict(keep=[*self._trees, *but]))

    def _evict_while(
        self, refusal: Callable[[], NoRoom | None], locked: Sequence[str] = ()
    ) -> None:
        evictions = self._shared.evict([*self._trees, *locked], disk_is_short=True, locked=locked)
        while error := refusal():
            if next(evictions, None) is None:
                raise error

    def _is_shared(self, each: Installed) -> bool:
        return each.folder.parent != self._in_slot.root

    def _drop_other_claims(self) -> None:
        """Drop the claims of another app version, which a developer's slot may have run."""
        with contextlib.suppress(FileNotFoundError):
            for entry in set(os.listdir(self._slot / layout.CLAIMS)) - self._trees.keys():
                (self._slot / layout.CLAIMS / entry).unlink()

    def _seals(self) -> list[int]:
        return [each.seal.time() for each in self._trees.values()]

    def _layer(self, name: str) -> Path:
        return links.resolve(self._slot, layout.LAYERS / name)
