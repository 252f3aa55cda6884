"""Makes the iterators that training loops use fit to be saved, and tells how long they are."""

from __future__ import annotations

import contextlib
import gc
import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any

from .._bootstrap.imports import after_import
from .._bootstrap.patching import around
from .._graph import Rules, values
from .loaders import Epoch

_DICT_METHODS: dict[type, str] = {
    type(iter({}.values())): "values",
    type(iter({}.items())): "items",
}
_WRAPPERS = (enumerate, zip, map)  # which are as long as the shortest thing that they wrap


def install() -> None:
    @_around_method("tqdm.std", "tqdm", "__iter__")
    def _(_: Any, bar: Any) -> _Counted:
        return _Counted(bar, bar.iterable, None)

    @_around_method("torch.utils.data.dataloader", "DataLoader", "__iter__")
    def _(begin: Any, loader: Any) -> Epoch:
        return Epoch.begun(begin, loader)


def _around_method(module: str, cls: str, method: str) -> Callable[[Callable[..., Any]], None]:
    def wait(wrapper: Callable[..., Any]) -> None:
        after_import(module, lambda found: around(getattr(found, cls), method)(wrapper))

    return wait


class _Counted:
    """Does what tqdm's own iterator does, which is a generator."""

    def __init__(self, bar: Any, iterable: Any, iterator: Iterator[Any] | None) -> None:
        self._bar, self._iterable, self._iterator = bar, iterable, iterator

    def __iter__(self) -> _Counted:
        return self

    def __next__(self) -> Any:
        if self._iterator is None:
            self._iterator = iter(self._iterable)
        else:
            self._bar.update()
        try:
            return next(self._iterator)
        except StopIteration:
            self._bar.close()
            raise

    def __length_hint__(self) -> int:
        if self._iterator is None:
            return int(self._bar.total or remaining(self._iterable))
        return remaining(self._iterator) or max(int((self._bar.total or 0) - self._bar.n - 1), 0)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Counted, (self._bar, self._iterable, self._iterator)


class _DictIterator:
    """Goes on over a dict's present values. Pickling Python's own would copy those to come."""

    def __init__(self, mapping: dict[Any, Any], method: str, done: int) -> None:
        self._mapping, self._method, self._done = mapping, method, done
        self._own: Iterator[Any] | None = None  # made late, when the dict has been filled

    def __iter__(self) -> _DictIterator:
        return self

    def __next__(self) -> Any:
        if self._own is None:
            view = getattr(dict, self._method)(self._mapping)
            self._own = itertools.islice(view, self._done, None)
        self._done += 1
        return next(self._own)

    def __length_hint__(self) -> int:
        return max(len(self._mapping) - self._done, 0)

    def __reduce__(self) -> tuple[Any, ...]:
        return _DictIterator, (self._mapping, self._method, self._done)


def reduce(value: Any) -> Any:
    """Say how to pickle a progress bar and some iterators. Return None for anything else."""
    cls = type(value)
    if cls in _DICT_METHODS and (left := operator.length_hint(value)):
        mapping = gc.get_referents(value)[0]
        return _DictIterator, (mapping, _DICT_METHODS[cls], len(mapping) - left)
    if cls is itertools.count and "." not in repr(value):  # Python 3.14 cannot pickle it
        return cls, tuple(map(int, repr(value)[len("count(") : -1].split(",")))
    if cls.__name__ == "_MultiProcessingDataLoaderIter" and value._persistent_workers:
        raise TypeError("its DataLoader has persistent_workers")
    if cls.__module__.startswith("tqdm.") and hasattr(value, "set_postfix"):
        description = getattr(value, "desc", None)
        return _make_bar, (cls, value.iterable, value.total, value.n, description, value.disable)
    return None


def _make_bar(cls: Any, iterable: Any, total: Any, done: int, text: Any, is_off: bool) -> Any:
    return cls(iterable, desc=text, total=total, initial=done, disable=is_off)


_RULES = Rules(lambda module: False, reduce=reduce)


def obstacle_in(iterator: Any) -> str:
    """Say why an iterator's position cannot be saved, by a quick look. Empty if it can."""
    try:
        return next(filter(None, map(obstacle_in, _wrapped_by(iterator))), "")
    except Exception as error:
        return values.reason(error)


def remaining(iterator: Any) -> int:
    """How many items are left, or 0 if that is not known."""
    with contextlib.suppress(Exception):
        if isinstance(iterator, _WRAPPERS):
            return min(filter(None, map(remaining, _wrapped_by(iterator))))
        return operator.length_hint(iterator)
    return 0


def _wrapped_by(iterator: Any) -> list[Any]:
    _, arguments, *_ = values.reduce(iterator, _RULES)
    return [each for each in arguments if hasattr(type(each), "__next__")]
