"""The ways for a script to make state of what cannot be restored in place."""

from __future__ import annotations

import contextlib
import functools
import importlib
import operator
import random
import sys
from collections.abc import Callable, Iterator, MutableMapping
from typing import Any

from . import _gpu

_CO_OPTIMIZED = 1  # the code flag of a function, as opposed to a module or a class body


class State:
    """State for any object: `get()` returns something picklable, and `set(value)` restores it."""

    def __init__(self, get: Callable[[], Any], set: Callable[[Any], object]) -> None:
        self.state_dict = get
        self.load_state_dict = set


def variables(namespace: Any, *names: str) -> State:
    """State for names that the loop rebinds, in `globals()`, another dict or an object."""
    _refuse_locals(namespace, sys._getframe(1))
    return _Variables(namespace, names)


class _Variables(State):
    def __init__(self, namespace: Any, names: tuple[str, ...]) -> None:
        is_mapping = isinstance(namespace, MutableMapping)
        get = functools.partial(operator.getitem if is_mapping else getattr, namespace)
        put = functools.partial(operator.setitem if is_mapping else setattr, namespace)

        def restore(values: dict[str, Any]) -> None:
            for name, value in values.items():
                put(name, value)

        # These are no methods, since a cycle would keep the namespace alive after the loop.
        super().__init__(lambda: {name: get(name) for name in names}, restore)
        self._get, self._names = get, names

    def _boinctask_parts(self) -> Iterator[tuple[str, Any]]:
        """Offer the present values to the survey, so that they are restored in place too."""
        for name in self._names:
            with contextlib.suppress(KeyError, AttributeError):  # the loop will bind it
                yield f".{name}", self._get(name)


def _refuse_locals(namespace: Any, caller: Any) -> None:
    if type(namespace) is not dict or not caller.f_code.co_flags & _CO_OPTIMIZED:
        return
    local = caller.f_locals
    same = namespace.keys() == set(local) and all(namespace[k] is local[k] for k in namespace)
    if namespace and same:
        raise TypeError(
            "boinctask.variables cannot assign to a function's locals(); "
            "keep the values on an object such as types.SimpleNamespace, or in a dict"
        )


def _get_random() -> dict[str, Any]:
    saved: dict[str, Any] = {"python": random.getstate()}
    if "numpy.random" in sys.modules:
        saved["numpy"] = sys.modules["numpy.random"].get_state(legacy=False)
    torch = sys.modules.get("torch")
    if torch:
        saved["torch"] = torch.get_rng_state()
    return saved | _gpu.read_random_state()


def _set_random(saved: dict[str, Any]) -> None:
    if "numpy" in saved:
        importlib.import_module("numpy.random").set_state(saved["numpy"])
    if "torch" in saved:
        importlib.import_module("torch").set_rng_state(saved["torch"])
    _gpu.restore_random_state(saved)
    random.setstate(saved["python"])


GLOBAL_GENERATORS = State(_get_random, _set_random)
