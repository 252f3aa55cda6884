"""Spares the standard library work that would be over a third of the launcher's imports.

It reaches into private parts of the Python version that `pack` ships with the launcher. Any other
version is left alone.
"""

import functools
import sys
import types
import zipimport
from collections.abc import Callable
from typing import Any

PYTHON = (3, 11)


def install() -> None:
    """Call it before anything else is imported."""
    if sys.version_info[:2] == PYTHON:
        _read_each_module_once(zipimport)
        # Each would load a large module: to make up docstrings, for `as_uri`, and to detect PyPy.
        _import("dataclasses", without="inspect", signature=lambda cls: "")
        _import("pathlib", without="urllib.parse", quote_from_bytes=None)
        _import("zstandard", without="platform", python_implementation=lambda: "CPython")
        _compile_methods_on_first_use(sys.modules["dataclasses"])


def _read_each_module_once(importer: Any) -> None:
    """Keep the module that `zipimport` has read to learn its file name, for it to run next."""
    importer._get_module_code = functools.lru_cache(maxsize=1)(importer._get_module_code)


def _import(name: str, without: str, **stand_ins: object) -> None:
    """Import a module, and hand it only the `stand_ins` of another. Later imports get all of it."""
    sys.modules[without] = types.ModuleType(without)
    vars(sys.modules[without]).update(stand_ins)
    try:
        __import__(name)
    finally:
        del sys.modules[without]


def _compile_methods_on_first_use(dataclasses: Any) -> None:
    """Put off compiling the six methods of each dataclass, few of which are ever called."""
    compile_now = dataclasses._create_fn

    def compile_later(name: str, *recipe: Any, **options: Any) -> Callable[..., Any]:
        compiled = functools.cache(lambda: compile_now(name, *recipe, **options))

        def method(*arguments: Any, **keywords: Any) -> Any:
            return compiled()(*arguments, **keywords)

        method.__name__ = name
        return method

    dataclasses._create_fn = compile_later
