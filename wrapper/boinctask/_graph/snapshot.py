"""Writes the present contents of a survey's objects, and some named values.

The stream is a pickled `Table`, the bytes of its blocks, and then a run of pickles with one memo:
the contents of each node, and the named values. These refer to nodes and blocks by their numbers.
"""

from __future__ import annotations

import collections
import pickle
import types
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from .. import _errors, _gpu
from . import attributes, kinds, memory, sorting, tensors, values
from .kinds import PLAIN, Kind
from .memory import Block, Layout
from .sorting import Other
from .survey import Found, Survey


class Sink(Protocol):
    def write(self, data: Any, /) -> object: ...


class Unsaveable(Exception):
    def __init__(self, name: str, reason: str) -> None:
        super().__init__(f"{name!r} cannot be saved: {reason}")
        self.name, self.reason = name, reason


class NodeEntry(NamedTuple):
    """An object that is found by its address, or else made blank, before any is filled."""

    address: bytes | None  # None if the loop made it
    module: str  # of its class when it was found
    class_name: str
    kind: str  # empty for a fixture
    name: str  # only for one that could not be made blank

    def is_of(self, cls: type) -> bool:
        return (cls.__module__, cls.__qualname__) == (self.module, self.class_name)


class BlockEntry(NamedTuple):
    address: bytes | None
    layout: Layout
    digest: str  # if the set-up is to make its bytes again
    host: tuple[int, int] | None  # if they are another block's: its number, and the offset

    @property
    def has_bytes(self) -> bool:
        return not (self.digest or self.host)


class Table(NamedTuple):
    names: list[str]
    nodes: list[NodeEntry]
    blocks: list[BlockEntry]
    order: list[int]  # in which the nodes' contents follow


class LeftOut:
    """Stands for contents that could not be saved. As a class, it is the same once unpickled."""


class Contents(NamedTuple):
    held: Any  # what the node's kind reads, or `LeftOut`
    attributes: dict[str, Any] | None
    spared: tuple[str, ...]  # the attributes that stay as the set-up has made them
    cls: type | None  # if the object is new, or its class has changed, as a lazy module's does


class _Node:
    __slots__ = ("contents", "found", "kind", "source", "value")

    def __init__(self, value: Any, kind: Kind | None, found: Found | None, source: Any) -> None:
        self.value, self.kind, self.found = value, kind, found
        self.source = found or source  # what to name in a message: a `Found` or a value's name
        self.contents: Contents | None = None


class _Discard:
    def write(self, data: Any) -> None:
        pass


class Snapshot:
    """Making one is a dry run, which raises Unsaveable. Write it before anything changes."""

    def __init__(self, survey: Survey, named: Mapping[str, Any], drops_graphs: bool) -> None:
        """Without `drops_graphs`, a tensor that awaits a `backward` cannot be saved."""
        if _gpu.is_capturing():
            raise Unsaveable("the GPU", _gpu.CAPTURING)
        _gpu.finish_work()
        self._survey, self._named, self._drops_graphs = survey, named, drops_graphs
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                self._gather(flattens=False)
            except RecursionError:  # the loop has made a chain that is too long for `pickle`
                self._gather(flattens=True)
            finally:
                # It refers back to us, so all that we hold would outlive the save.
                del self._pickler

    def write(self, sink: Sink) -> None:
        self._is_closed = True
        hosts = memory.find_hosts(self._blocks, self._first_new_block)
        blocks = [self._block_entry(each, hosts.get(n)) for n, each in enumerate(self._blocks)]
        order = self._order()
        table = Table(list(self._named), list(map(_entry, self._nodes)), blocks, order)
        pickle.dump(table, sink, values.PROTOCOL)
        for block, entry in zip(self._blocks, blocks):
            if entry.has_bytes:
                for piece in block.pieces():
                    sink.write(piece)
        pickler = _Pickler(sink, self)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for number in order:
                pickler.dump(tuple(self._nodes[number].contents or ()))
            pickler.dump(list(self._named.values()))

    def _gather(self, flattens: bool) -> None:
        self.left_out: dict[str, str] = {}  # the reason for each, by name
        self._pickler = _Pickler(_Discard(), self)
        self._flattens, self._is_closed = flattens, False
        self._nodes: list[_Node] = []
        self._blocks: list[Block] = []
        self._node_numbers: dict[int, int] = {}
        self._block_numbers: dict[object, int] = {}
        self._addresses = {each.identity: at for at, each in self._survey.blocks.items()}
        self._unread: collections.deque[_Node] = collections.deque()
        self._source: Any = ""
        for block in self._survey.blocks.values():
            self._number_block(block)
        self._first_new_block = len(self._blocks)
        for found in self._survey.found.values():
            if isinstance(found.treatment, Kind):
                self._add(found.value, found.treatment, found)
        for name, value in self._named.items():
            self._source = name
            if reason := self._try(value):
                raise Unsaveable(name, reason)
        while self._unread:
            self._read(self._unread.popleft())

    def _read(self, node: _Node) -> None:
        value, kind, self._source = node.value, node.kind, node.source
        assert kind
        try:
            held = kind.read(value)
        except (OSError, EOFError):  # a failing disk or a dead worker is no fault of the state
            raise
        except Exception as error:
            raise Unsaveable(self._name(), values.reason(error)) from error
        if reason := self._try(held):
            self._leave_out("", reason)
            held = LeftOut
        own, spared = self._read_attributes(value) if kind.has_attributes else (None, ())
        has_changed = node.found and node.found.cls is not type(value)
        cls = type(value) if has_changed or (kind is kinds.OBJECT and not node.found) else None
        if cls and (reason := self._try(cls)):
            raise Unsaveable(self._name(), reason)
        node.contents = Contents(held, own, spared, cls)

    def _read_attributes(self, value: Any) -> tuple[dict[str, Any], tuple[str, ...]]:
        own = attributes.read(value)
        spared = list(self._survey.skipped.get(id(value), ()))
        for name, each in own.items():
            if name not in spared and (reason := self._try(each)):
                self._leave_out(f".{name}", reason)
                spared.append(name)
        return {name: own[name] for name in own if name not in spared}, tuple(spared)

    def _try(self, value: Any) -> str:
        """Pickle a value into nothing, which finds what it refers to. Return why that fails."""
        if type(value) in PLAIN:
            return ""
        try:
            self._pickler.dump(value)
        except (OSError, EOFError):  # a failing disk or a dead worker
            raise
        except Exception as error:
            if _errors.is_the_hosts(error):
                raise
            if isinstance(error, RecursionError) and not self._flattens:
                raise
            self._pickler = _Pickler(_Discard(), self)  # its memo holds what it did not finish
            return values.reason(error)
        return ""

    def _leave_out(self, label: str, reason: str) -> None:
        if not (isinstance(self._source, Found) and self._source.is_lenient):
            raise Unsaveable(self._name() + label, reason)
        self.left_out[self._name() + label] = reason

    def _name(self) -> str:
        return self._source.name if isinstance(self._source, Found) else str(self._source)

    def refer_to(self, value: Any) -> tuple[Any, ...] | None:
        """Return what stands for an object in a pickle, or None if it is pickled itself."""
        if id(value) in self._node_numbers:
            return "node", self._node_numbers[id(value)]
        if type(value) is Block:
            return "block", self._number_block(value)
        found = self._survey.found.get(id(value))
        if found is None and type(value) in _LEFT_TO_PICKLE:
            return None
        treatment = found.treatment if found else sorting.treatment(value, self._survey.rules)
        if treatment is Other.PLAIN_ARRAY:
            return self._refer_to_array(value, found)
        if self._is_closed:  # an object's own pickling has made this one anew
            return None
        if found and treatment is Other.FIXTURE and not _is_found_by_name(value):
            return "node", self._add(value, None, found)
        if not found and isinstance(treatment, Kind) and self._is_made_blank(value, treatment):
            return "node", self._add(value, treatment, None)
        return None

    def refer_to_id(self, number: int) -> tuple[Any, ...] | None:
        """An object's `id`, as in `momentum[id(weight)]`, is another in the next launch."""
        return ("id", self._node_numbers[number]) if number in self._node_numbers else None

    def _refer_to_array(self, array: Any, found: Found | None) -> tuple[Any, ...] | None:
        block = memory.block_of_array(array)
        if block is None or (self._is_closed and block.identity not in self._block_numbers):
            return None
        number = self._number_block(block)
        if block.owner is array:
            return "array", number
        return (
            "view",
            number,
            id(array),
            found and found.address,
            *memory.place_of_view(array, block.owner),
        )

    def _is_made_blank(self, value: Any, kind: Kind) -> bool:
        """Tell whether a new object becomes a node. Most are better left to their own pickling."""
        rules, cls = self._survey.rules, value.__class__
        if kind is kinds.TENSOR:
            if not self._drops_graphs and tensors.awaits_backward(value):
                raise TypeError(tensors.AWAITS_BACKWARD)
            return memory.block_of_tensor(value) is not None
        if kind is kinds.ARRAY and rules.is_whole_script and id(value.base) in self._survey.found:
            raise TypeError(f"it holds a view of a {type(value.base).__name__}")
        if kind is kinds.SET:  # pickling would lose its order
            return cls is set
        if kind is not kinds.OBJECT:
            return kind is kinds.CELL or kind in kinds.TORCH_GENERATORS
        if cls.__hash__ not in (None, object.__hash__):  # it could not be a key while it is blank
            return False
        is_apps = rules.is_apps_module and rules.is_apps_module(cls.__module__)
        if is_apps or sorting.is_taken_apart(cls) or sorting.forgets_when_pickled(cls):
            return True
        return self._flattens and not sorting.pickles_itself(cls)

    def _add(self, value: Any, kind: Kind | None, found: Found | None) -> int:
        number = self._node_numbers[id(value)] = len(self._nodes)
        self._nodes.append(_Node(value, kind, found, self._source))
        if kind:
            self._unread.append(self._nodes[-1])
        return number

    def _number_block(self, block: Block) -> int:
        number = self._block_numbers.setdefault(block.identity, len(self._blocks))
        if number == len(self._blocks):
            self._blocks.append(block)
        return number

    def _block_entry(self, block: Block, host: tuple[int, int] | None) -> BlockEntry:
        address = self._addresses.get(block.identity)
        digest = self._survey.digests.get(address or b"", "")
        is_unchanged = digest and digest == block.digest()
        return BlockEntry(address, block.layout, digest if is_unchanged else "", host)

    def _order(self) -> list[int]:
        """Fill the innermost first: unpickling a value may look at the nodes that it refers to."""
        numbered = [(number, node.kind) for number, node in enumerate(self._nodes) if node.kind]
        first = [number for number, kind in numbered if kind is kinds.TENSOR]
        last = [number for number, kind in numbered if kind is kinds.SELF_SAVING]
        others = {number for number, _ in numbered} - {*first, *last}
        first.sort(key=lambda number: tensors.has_gradient(self._nodes[number].value))
        return [*first, *sorted(others, reverse=True), *last]

    def reduce(self, value: Any) -> Any:
        return values.our_way(value, self._survey.rules)


_LEFT_TO_PICKLE = frozenset({tuple, list, frozenset})


def _is_found_by_name(value: Any) -> bool:
    if isinstance(value, types.ModuleType) or sorting.global_generator(value):
        return True
    return isinstance(value, (type, types.FunctionType)) and values.is_importable(value)


def _entry(node: _Node) -> NodeEntry:
    found, kind = node.found, node.kind
    cls = found.cls if found else type(node.value)
    name = found.name if found and not (kind and kind.blank) else ""
    address = found.address if found else None
    return NodeEntry(address, cls.__module__, cls.__qualname__, kind.name if kind else "", name)


class _Pickler(pickle.Pickler):
    def __init__(self, sink: Sink, snapshot: Snapshot) -> None:
        super().__init__(sink, values.PROTOCOL)
        self._snapshot = snapshot

    def persistent_id(self, value: Any) -> tuple[Any, ...] | None:
        if type(value) is int:
            return self._snapshot.refer_to_id(value)
        return None if type(value) in PLAIN else self._snapshot.refer_to(value)

    def reducer_override(self, value: Any) -> Any:
        return self._snapshot.reduce(value)
