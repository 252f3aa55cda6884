"""What counts as state, and how each kind is read and put back in place.

Every mutable object that can be reached from the registered state, through containers, is an
*anchor*, named by its path. A checkpoint holds each anchor's contents. A reference to an anchor is
stored as its name, so aliases survive; anything that joins later is stored by value.
"""

from __future__ import annotations

import collections
import copy
import importlib
import random
import sys
from collections.abc import Callable, Iterable, Mapping, MutableMapping
from typing import Any, NamedTuple

_CO_OPTIMIZED = 1  # the code flag of a function, as opposed to a module or a class body
_PLAIN = (type(None), bool, int, float, complex, str, bytes)


class State:
    """State for any object: `get()` returns something picklable, and `set(value)` restores it."""

    def __init__(self, get: Callable[[], Any], set: Callable[[Any], object]) -> None:
        self.state_dict = get
        self.load_state_dict = set


def variables(namespace: Any, *names: str) -> State:
    """State for names that the loop rebinds, in `globals()`, another dict or an object."""
    _refuse_locals(namespace, sys._getframe(1))
    is_mapping = isinstance(namespace, MutableMapping)

    def get() -> dict[str, Any]:
        if is_mapping:
            return {name: namespace[name] for name in names}
        return {name: getattr(namespace, name) for name in names}

    def set_(values: dict[str, Any]) -> None:
        if is_mapping:
            namespace.update(values)
        else:
            for name, value in values.items():
                setattr(namespace, name, value)

    return State(get, set_)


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


class Anchor(NamedTuple):
    value: Any
    get: Callable[[], Any]
    set: Callable[[Any], object]
    late: bool = False  # restored after the plain data that its contents may refer to


def find_anchors(state: Mapping[str, Any]) -> dict[str, Anchor]:
    """Every anchor of `state`, in the order of restoring. Refuses what could not be restored."""
    anchors: dict[str, Anchor] = {}
    seen: set[int] = set()

    def visit(path: str, value: Any) -> None:
        if id(value) in seen:
            return
        seen.add(id(value))
        anchor = _anchor(value)
        if anchor:
            anchors[path] = anchor
        if not (anchor and anchor.late):
            for key, item in _items(value):
                if not isinstance(item, _PLAIN):
                    visit(f"{path}[{key}]", item)

    for name, value in state.items():
        _require_restorable(name, value)
        visit(name, value)
    anchors["(the global random generators)"] = Anchor(object(), _get_random, _set_random, True)
    return dict(sorted(anchors.items(), key=lambda item: item[1].late))


def _require_restorable(name: str, value: Any) -> None:
    if type(value) is tuple:
        for index, item in enumerate(value):
            _require_restorable(f"{name}[{index}]", item)
    elif _anchor(value) is None:
        raise TypeError(
            f"boinctask cannot restore {name!r} in place: it is of type {type(value).__name__}. "
            "For a name that the loop rebinds, use boinctask.variables(namespace, ...); "
            "for any other object, boinctask.State(get, set)"
        )


def _items(value: Any) -> Iterable[tuple[object, Any]]:
    if isinstance(value, dict):
        # The repr of any other key may hold an address, which differs in the next launch.
        return (
            (repr(key) if isinstance(key, _PLAIN) else f"#{index}", item)
            for index, (key, item) in enumerate(value.items())
        )
    if isinstance(value, (list, tuple, collections.deque)):
        return enumerate(value)
    return ()


def _anchor(value: Any) -> Anchor | None:
    if hasattr(value, "state_dict") and hasattr(value, "load_state_dict"):
        return Anchor(value, value.state_dict, value.load_state_dict, late=True)
    if isinstance(value, dict):
        return Anchor(value, lambda: dict(value), _refill(value, value.update))
    if isinstance(value, set):
        return Anchor(value, lambda: list(value), _refill(value, value.update))
    if isinstance(value, (list, collections.deque, bytearray)):
        return Anchor(value, lambda: copy.copy(value), _refill(value, value.extend))
    if isinstance(value, random.Random):
        return Anchor(value, value.getstate, value.setstate)
    return _numpy_anchor(value) or _torch_anchor(value)


def _refill(container: Any, add: Callable[[Any], object]) -> Callable[[Any], None]:
    def set_(contents: Any) -> None:
        container.clear()
        add(contents)

    return set_


def _numpy_anchor(value: Any) -> Anchor | None:
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.ndarray):
        return Anchor(value, value.view, lambda saved: _fill_array(value, saved))
    generators = sys.modules.get("numpy.random")
    if not generators:
        return None
    if isinstance(value, generators.RandomState):
        return Anchor(value, lambda: value.get_state(legacy=False), value.set_state)
    if isinstance(value, (generators.Generator, generators.BitGenerator)):
        bits = getattr(value, "bit_generator", value)
        return Anchor(value, lambda: bits.state, lambda saved: setattr(bits, "state", saved))
    return None


def _fill_array(array: Any, saved: Any) -> None:
    if array.shape != saved.shape:
        raise ValueError(f"its shape is {array.shape}, and the checkpoint's is {saved.shape}")
    if array.flags.writeable:
        array[...] = saved


def _torch_anchor(value: Any) -> Anchor | None:
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        return Anchor(value, value.detach, lambda saved: _fill_tensor(value, saved))
    if torch and isinstance(value, torch.Generator):
        return Anchor(
            value,
            lambda: (value.device.type, value.get_state()),
            lambda saved: _set_generator(value, *saved),
        )
    return None


def _fill_tensor(tensor: Any, saved: Any) -> None:
    if tensor.shape == saved.shape:
        tensor.detach().copy_(saved)
    else:
        tensor.data = saved.to(tensor.device)


def _set_generator(generator: Any, device_type: str, state: Any) -> None:
    if generator.device.type == device_type:  # a GPU's algorithm is not the CPU's
        generator.set_state(state)


def _get_random() -> dict[str, Any]:
    saved: dict[str, Any] = {"python": random.getstate()}
    if "numpy.random" in sys.modules:
        saved["numpy"] = sys.modules["numpy.random"].get_state(legacy=False)
    torch = sys.modules.get("torch")
    if torch:
        saved["torch"] = torch.get_rng_state()
        if torch.cuda.is_initialized():
            saved["cuda"] = torch.cuda.get_rng_state()
    return saved


def _set_random(saved: dict[str, Any]) -> None:
    if "numpy" in saved:
        importlib.import_module("numpy.random").set_state(saved["numpy"])
    if "torch" in saved:
        torch = importlib.import_module("torch")
        torch.set_rng_state(saved["torch"])
        if "cuda" in saved and torch.cuda.is_available():
            torch.cuda.init()  # or a manual_seed that is still queued would run after us
            torch.cuda.set_rng_state(saved["cuda"])
    random.setstate(saved["python"])
