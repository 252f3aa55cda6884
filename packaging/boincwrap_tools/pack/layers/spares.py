"""Finds the *spare* libraries of a Linux environment, which nothing in it can load.

A library is loaded because a binary links to it, or because some code has its name. Code may put a
name together, as cuDNN does for `libcudnn_ops.so.9`, so only the name's first word counts.
"""

import mmap
import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path

from boincwrap.formats.job import MB
from boincwrap_tools.pack.layers import elf, prune
from boincwrap_tools.pack.layers.items import Item

# Elsewhere a library may be a plug-in, found by listing its folder.
_LIBRARY = re.compile(r"(?:lib|.*/site-packages/nvidia/[^/]+/lib)/lib([A-Za-z]+)[^/]*\.so[^/]*")
_OTHER_BUILD = ".alt"  # as in libnvrtc.alt.so, which a program may link to in place of libnvrtc.so
_LISTS_FILES = re.compile(r".*-info/|etc/conda/test-files/")
_LARGEST_TEXT_BYTES = 4 * MB
_LOADS_BY_NAME = re.compile(rb"ctypes|cffi|dlopen|load_library|\.so\b")


def find(
    items: Mapping[str, Item], needs: Mapping[str, elf.Needs], is_kept: Callable[[str], bool]
) -> set[str]:
    """List the spare libraries, and the links to them. `needs` has an entry for each binary."""
    if prune.can_compile(items):
        return set()
    families: dict[str, set[str]] = {}
    for path, item in items.items():
        if (found := _LIBRARY.fullmatch(path)) and item.target in needs:
            word = found[1] + _OTHER_BUILD if f"{_OTHER_BUILD}.so" in path else found[1]
            families.setdefault(word, set()).update((path, item.target))
    libraries = {path for family in families.values() for path in family}
    usable = {path for path in items if path not in libraries or is_kept(path)}
    unread = set(usable)
    new = set(usable)
    while new:
        linked = {
            posixpath.basename(name)
            for path in new & needs.keys()
            for name in needs[path].libraries
        }
        reached = {items[path].target for path in new}
        words = {
            word
            for word, family in families.items()
            if family & reached or any(posixpath.basename(path) in linked for path in family)
        }
        if not words:  # reading is slow, so it waits until the links have nothing more to tell
            words = _named(families.keys(), _texts(unread, items, needs))
            unread.clear()
        new = {path for word in words for path in families.pop(word)}
        usable |= new
        unread |= new
    return libraries - usable


def _texts(
    paths: Iterable[str], items: Mapping[str, Item], needs: Mapping[str, elf.Needs]
) -> Iterator[bytes | memoryview]:
    """Yield all that may hold a library's name: binaries' constants, and other files whole."""
    for path in paths:
        item = items[path]
        if not item.source or _LISTS_FILES.match(path):
            continue
        if path in needs:
            with open(item.source, "rb") as file:
                view = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
            yield from (view[start:end] for start, end in needs[path].constants)
        elif item.size <= _LARGEST_TEXT_BYTES or path.endswith(".py"):
            yield item.source.read_bytes()


def _named(words: Collection[str], texts: Iterable[bytes | memoryview]) -> set[str]:
    """Find the words that follow `lib`, or start a string, in any of the texts."""
    sought = {word: _pattern(word) for word in words}
    for text in texts:
        if not sought:
            break
        sought = {word: pattern for word, pattern in sought.items() if not pattern.search(text)}
    return set(words) - sought.keys()


def _pattern(word: str) -> re.Pattern[bytes]:
    """Make a pattern that begins with its word, which is searched for many times faster."""
    word = re.escape(word)
    return re.compile(rf"""{word}(?![A-Za-z])(?:(?<=lib{word})|(?<![^"'\0]{word}))""".encode())


def may_load(code: Iterable[Path], variables: Iterable[object]) -> bool:
    """Tell whether an app's own files, or the values of its variables, might load any library."""
    if any(_LOADS_BY_NAME.search(str(value).encode()) for value in variables):
        return True
    return any(
        elf.is_elf(path)
        or (path.stat().st_size <= _LARGEST_TEXT_BYTES and _LOADS_BY_NAME.search(path.read_bytes()))
        for path in code
        if path.is_file()
    )
