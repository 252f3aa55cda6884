"""Pours a snapshot into the objects that a new launch's survey has found."""

from __future__ import annotations

import io
import pickle
import types
import warnings
from typing import Any

from .. import _gpu
from . import attributes, kinds, memory, values
from .memory import Block
from .snapshot import BlockEntry, Contents, LeftOut, NodeEntry, Table
from .survey import Found, Survey


class Mismatch(Exception):
    """The set-up has not made what the snapshot counts on. Nothing has been changed."""


class Restoration:
    """Making one pairs the snapshot's objects with the survey's, or raises Mismatch."""

    def __init__(self, survey: Survey, file: io.BufferedReader) -> None:
        self._survey, self._file = survey, file
        self._table: Table = pickle.load(file)
        self.names = self._table.names
        self._at = {each.address: each for each in survey.found.values()}
        self._nodes = [self._find_node(entry) for entry in self._table.nodes]
        entries = list(enumerate(self._table.blocks))
        own = {number: self._find_block(each) for number, each in entries if not each.host}
        self._blocks = [
            own[each.host[0]].part(each.host[1], each.layout) if each.host else own[number]
            for number, each in entries
        ]
        self._views: dict[tuple[Any, ...], Any] = {}
        self.current: Found | None = None  # what is being filled, for a message

    def carry_out(self) -> dict[str, Any]:
        """Fill every object, and return the snapshot's named values."""
        for block, entry in zip(self._blocks, self._table.blocks):
            if entry.has_bytes:
                block.read_from(self._file)
        unpickler = _Unpickler(self._file, self)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for number in self._table.order:
                node = self._table.nodes[number]
                self.current = self._at.get(node.address or b"")
                _fill(self._nodes[number], kinds.BY_NAME[node.kind], Contents(*unpickler.load()))
            self.current = None
            restored = dict(zip(self.names, unpickler.load()))
        pairs = zip(self._blocks, self._table.blocks)
        if any(block.is_on_gpu and not entry.layout.is_cuda for block, entry in pairs):
            _gpu.move_optimizer_states(self._nodes)
        _gpu.finish_work()  # the loop may go on in another stream
        return restored

    def look_up(self, reference: tuple[Any, ...]) -> Any:
        what, number = reference[:2]
        if what in ("node", "id"):
            return self._nodes[number] if what == "node" else id(self._nodes[number])
        block = self._blocks[number]
        if what != "view":
            return block.owner if what == "array" else block
        if reference not in self._views:
            _, _, _, address, *place = reference
            candidate = self._at[address].value if address in self._at else None
            self._views[reference] = memory.view_at(block, tuple(place), candidate)
        return self._views[reference]

    def _find_node(self, entry: NodeEntry) -> Any:
        found = self._at.get(entry.address or b"")
        if found and entry.is_of(found.cls):
            return found.value
        blank = kinds.BY_NAME[entry.kind].blank if entry.kind else None
        cls = self._class_of(entry)
        if blank is None or cls is None:
            raise Mismatch(f"the script has not made {entry.name or entry.class_name} as before")
        return blank(cls)

    def _class_of(self, entry: NodeEntry) -> Any:
        if (entry.module, entry.class_name) == ("builtins", "cell"):
            return types.CellType
        try:
            return values.resolve(entry.module, entry.class_name)
        except (ImportError, AttributeError):  # it was defined in a function
            classes = (each.value for each in self._at.values() if isinstance(each.value, type))
            return next(filter(entry.is_of, classes), None)

    def _find_block(self, entry: BlockEntry) -> Block:
        address = entry.address or b""
        block = self._survey.blocks.get(address)
        fits = block is not None and block.layout.fits(entry.layout)
        if entry.digest and not (fits and self._survey.digests.get(address) == entry.digest):
            name = self._at[address].name if address in self._at else "an array"
            raise Mismatch(f"the script has made {name} with other numbers than before")
        if block and fits and (entry.digest or entry.layout.is_writeable):
            return block
        return Block.make(entry.layout)


def _fill(value: Any, kind: kinds.Kind, contents: Contents) -> None:
    if contents.cls and contents.cls is not type(value):
        object.__setattr__(value, "__class__", contents.cls)
    if contents.attributes is not None:
        attributes.fill(value, contents.attributes, contents.spared)
    if contents.held is not LeftOut:
        kind.fill(value, contents.held)


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BufferedReader, restoration: Restoration) -> None:
        super().__init__(file)
        self._restoration = restoration

    def persistent_load(self, reference: tuple[Any, ...]) -> Any:
        return self._restoration.look_up(reference)
