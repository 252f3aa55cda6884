"""Writes an environment's files as layers, with bytecode and without debugging symbols."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

from boincwrap.formats import globs
from boincwrap.formats.job import Layer
from boincwrap.store.relocate import PLACEHOLDER
from boincwrap_tools import cache, console
from boincwrap_tools.pack.layers import bytecode, elf, writer
from boincwrap_tools.pack.layers.items import Item

Groups = dict[str, list[Item]]  # the items of each layer, by its label

_COMPILING_COST = 15  # of a byte of source, against that of copying it into a layer
_SELDOM_IMPORTED = globs.matcher(["torch/testing/_internal", "sympy/**/benchmarks"])
_CODE = __file__, bytecode.__file__, bytecode.COMPILER, elf.__file__


@dataclass(frozen=True)
class GroupWriter:
    python: Path  # one that runs here
    version: str
    quickly: bool
    stays_whole: Callable[[str], bool]  # tells the files that keep what only debugging needs
    options: bytecode.Options = bytecode.WITHOUT_COLUMNS  # for the other files
    _compiled: dict[Item, Path] = field(default_factory=dict)  # by `starting_early`

    @contextlib.contextmanager
    def starting_early(self, items: Iterable[Item], scratch: Path) -> Iterator[None]:
        """Have another core compile some of the items while the block runs.

        Not for a release, whose bytes must not depend on how far that has come.
        """
        wanted = filter(_is_worth_compiling, items if self.quickly else ())
        early = {item.path: item for item in wanted if not self.stays_whole(item.path)}
        sources = {path: item.source for path, item in early.items() if item.source}
        with bytecode.compiling_meanwhile(self.python, sources, scratch, self.options) as done:
            yield
        self._compiled.update((early[path], compiled) for path, compiled in done.items())

    def write(self, groups: Groups) -> dict[str, Layer]:
        """Write the layers side by side, and return them in the order of their labels."""
        total = sum(item.size for group in groups.values() for item in group)
        done = 0
        counting = threading.Lock()

        def advance(size: int) -> None:
            nonlocal done
            with counting:
                done += size
                update(min(done, total), total)

        labels = sorted(groups, key=lambda label: _effort(groups[label]), reverse=True)
        with (
            console.working("Writing layers") as update,
            ThreadPoolExecutor(os.cpu_count()) as pool,
        ):
            written = pool.map(lambda label: self._layer(label, groups[label], advance), labels)
            found = dict(sorted(zip(labels, written, strict=True)))
            update(total, total)
        return found

    def _layer(self, label: str, group: list[Item], advance: Callable[[int], None]) -> Layer:
        """One group's layer, from the cache if any environment has had the same files."""
        whole = {item.path for item in group if self.stays_whole(item.path)}

        def write() -> Layer:
            with cache.scratch() as scratch:
                items = [item if item.path in whole else _strip(item, scratch) for item in group]
                items += self._bytecode(group, whole, scratch)
                return writer.write(
                    label, items, relocatable=True, quickly=self.quickly, advance=advance
                )

        contents = sorted(
            (item.path, item.kind, item.link, cache.file_digest(item.source) if item.source else "")
            for item in group
        )
        code = writer.recipe_digest(self.quickly), cache.code_digest(*_CODE), PLACEHOLDER
        key = cache.digest(label, contents, sorted(whole), self.version, self.options, code)
        return cache.remember(Layer, key, write)

    def _bytecode(self, group: list[Item], whole: set[str], scratch: Path) -> list[Item]:
        """Compile the group's sources, except those that change when a host relocates them."""
        compiled: dict[str, Path] = {}
        sources: dict[str, Path] = {}
        for item in filter(_is_worth_compiling, group):
            if not item.source or PLACEHOLDER in item.source.read_bytes():
                continue
            if item in self._compiled:
                compiled[item.path] = self._compiled[item]
            else:
                sources[item.path] = item.source
        kept = {name: sources.pop(name) for name in whole & sources.keys()}
        compiled |= bytecode.compile_all(self.python, kept, scratch)
        compiled |= bytecode.compile_all(self.python, sources, scratch, self.options)
        return [
            Item(bytecode.cached_path(name, self.version), path) for name, path in compiled.items()
        ]


def _effort(group: list[Item]) -> int:
    """Guess how long a layer takes, so that no core is left to write a slow one alone."""
    return sum(item.size * (_COMPILING_COST if item.path.endswith(".py") else 1) for item in group)


def _strip(item: Item, scratch: Path) -> Item:
    """The item itself, or for a binary with debugging symbols, a copy without them."""
    if not item.source or not elf.is_elf(item.source):
        return item
    data = elf.without_symbols(item.source)
    if data is None:
        return item
    copy = scratch / cache.digest(item.path)
    copy.write_bytes(data)
    return replace(item, source=copy)


def _is_worth_compiling(item: Item) -> bool:
    return item.path.endswith(".py") and not _SELDOM_IMPORTED(item.path)
