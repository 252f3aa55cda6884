"""Finds every object that can be reached from some named values, and gives each its address."""

from __future__ import annotations

import collections
import hashlib
import types
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from .. import _errors, _gpu
from . import attributes, kinds, memory, sorting, values
from .kinds import PLAIN, Kind, Parts
from .memory import Block
from .sorting import Other, Rules, Treatment

_ADDRESS_BYTES = 12
_LEAST_OMITTED_BYTES = 1 << 20
_MOST_LABELS_SHOWN = 12


class Found:
    """An object as the survey found it. Holding it keeps its `id` from being used again."""

    __slots__ = ("address", "cls", "is_lenient", "label", "parent", "treatment", "value")

    def __init__(self, value: Any, label: str, parent: Found | None, treatment: Treatment) -> None:
        self.value, self.treatment = value, treatment
        self.cls: Any = type(value)
        self.label, self.parent = label, parent
        # A digest, since whole paths would take quadratic room in a long chain of objects.
        path = (parent.address if parent else b"") + label.encode(errors="replace")
        self.address: bytes = hashlib.blake2b(path, digest_size=_ADDRESS_BYTES).digest()
        # What cannot be saved in here is left out with a note, and is no error.
        self.is_lenient: bool = bool(parent and parent.is_lenient)

    def lineage(self) -> Iterator[Found]:
        """This one, the one that holds it, and so on."""
        each: Found | None = self
        while each:
            yield each
            each = each.parent

    @property
    def name(self) -> str:
        *inner, root = (each.label for each in self.lineage())
        cut = "..." if len(inner) > _MOST_LABELS_SHOWN else ""
        return root + cut + "".join(reversed(inner[:_MOST_LABELS_SHOWN]))


class Part:
    """Stands for an object's attributes other than `skip`, whatever its class says of its state."""

    def __init__(self, owner: Any, skip: Collection[str] = ()) -> None:
        self.owner, self.skip = owner, frozenset(skip)


class Survey:
    def __init__(self, roots: Mapping[str, Any], rules: Rules) -> None:
        if _gpu.is_capturing():
            raise RuntimeError(_gpu.CAPTURING)
        _gpu.finish_work()  # the set-up's, which would otherwise land on what is restored
        self.rules = rules
        self.found: dict[int, Found] = {}  # by `id`, nearest to the roots first
        self.blocks: dict[bytes, Block] = {}  # by the address of the first object in each
        self.digests: dict[bytes, str] = {}  # of the blocks that may be omitted
        self.skipped: dict[int, frozenset[str]] = {}  # the attributes that a `Part` leaves out
        self.obstacles: list[tuple[Found, str]] = []  # what cannot be saved, and why
        self._identities: set[object] = set()
        self._waiting: collections.deque[tuple[Found | None, str, Any]] = collections.deque()
        self.add(roots)

    def add(self, roots: Mapping[str, Any]) -> None:
        self._waiting += [(None, name, value) for name, value in roots.items()]
        while self._waiting:
            self._visit(*self._waiting.popleft())

    def _visit(self, parent: Found | None, label: str, value: Any) -> None:
        is_part = type(value) is Part
        if is_part:
            self.skipped[id(value.owner)] = value.skip
            value = value.owner
        if type(value) in PLAIN or (id(value) in self.found and not is_part):
            return
        treatment = kinds.OBJECT if is_part else sorting.treatment(value, self.rules)
        found = self.found[id(value)] = Found(value, label, parent, treatment)
        found.is_lenient |= is_part or self._decides_its_own_state(found)
        for part_label, part in self._parts(found):
            if type(part) not in PLAIN:
                self._waiting.append((found, part_label, part))

    def _decides_its_own_state(self, found: Found) -> bool:
        if self.rules.is_whole_script or found.treatment is not kinds.OBJECT:
            return False
        return sorting.is_taken_apart(found.cls) or sorting.pickles_itself(found.cls)

    def _parts(self, found: Found) -> Parts:
        value, treatment = found.value, found.treatment
        if isinstance(treatment, Kind):
            return self._parts_of_kind(found, treatment)
        if treatment is Other.PLAIN_ARRAY:
            self._add_block(found, memory.block_of_array(value))
            return ()
        if treatment is Other.FIXTURE:
            return _behind_fixture(value)
        if isinstance(value, (tuple, frozenset)):
            return [*kinds.labelled(value), (".__class__", found.cls)]
        try:
            # What is the same object both times is a part of it, and was not made for the pickle.
            return list(_shared("", *(values.reduce(value, self.rules) for _ in range(2))))
        except Exception as error:
            if _errors.is_the_hosts(error):
                raise
            self.obstacles.append((found, values.reason(error)))
            return ()

    def _parts_of_kind(self, found: Found, kind: Kind) -> Parts:
        value = found.value
        if kind is kinds.TENSOR:
            self._add_block(found, memory.block_of_tensor(value))
        yield from kind.parts(value)
        if kind.has_attributes:
            skipped = self.skipped.get(id(value), ())
            own = attributes.read(value)
            yield from kinds.named({name: own[name] for name in own if name not in skipped})
            yield ".__class__", found.cls

    def _add_block(self, found: Found, block: Block | None) -> None:
        if block is None or block.identity in self._identities:
            return
        self._identities.add(block.identity)
        self.blocks[found.address] = block
        if self.rules.omits_unchanged and block.size >= _LEAST_OMITTED_BYTES:
            self.digests[found.address] = block.digest()


def _behind_fixture(value: Any) -> Parts:
    """What a decorator wraps, or a loader shuffles with."""
    if isinstance(value, (type, types.ModuleType)):
        return ()
    own = attributes.read(value)
    names = ("__wrapped__", "generator")
    return kinds.named({name: own[name] for name in names if name in own})


def _shared(label: str, one: Any, other: Any) -> Parts:
    if type(one) in PLAIN:
        return
    if one is other:
        yield label, one
    elif type(one) is type(other) and isinstance(one, (tuple, list)):
        for number, pair in enumerate(zip(one, other)):
            yield from _shared(f"{label}[{number}]", *pair)
    elif type(one) is type(other) is dict:
        yield from _shared(label, list(one.values()), list(other.values()))
