"""Runs code just after a module is imported, so that no process pays for one it does not use."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from typing import Any

_hooks: dict[str, list[Callable[[Any], None]]] = {}


def after_import(name: str, hook: Callable[[Any], None]) -> None:
    if name in sys.modules:
        hook(sys.modules[name])
        return
    _hooks.setdefault(name, []).append(hook)
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)


class _Finder:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        hooks = _hooks.pop(name, None)  # absent while we ask the other finders
        if hooks is None:
            return None
        try:
            spec = importlib.util.find_spec(name)
        finally:
            _hooks[name] = hooks  # the caller may only be asking whether the module exists
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def exec_module(module: Any) -> None:
            execute(module)
            for hook in _hooks.pop(module.__name__, ()):
                hook(module)

        spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec


_finder = _Finder()
