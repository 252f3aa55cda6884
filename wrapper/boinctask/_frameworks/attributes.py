"""Picks out what can be saved of an object that is restored by assigning to its attributes."""

from __future__ import annotations

import io
import logging
import pickle
from collections.abc import Collection
from typing import Any

from .._errors import is_the_hosts
from .._graph.sorting import forgets_when_pickled
from .._task import note_once


def savable(owner: Any, skip: Collection[str]) -> dict[str, Any]:
    """The attributes that can be pickled. The summary names the state that is missed."""
    found, missed = split(owner, skip)
    for name in missed:
        note_once(
            f"{type(owner).__name__}.{name} cannot be saved, and is not restored after a stop"
        )
    return found


def split(owner: Any, skip: Collection[str]) -> tuple[dict[str, Any], list[str]]:
    """The attributes that can be pickled, and the names of the state that cannot."""
    found, missed = {}, []
    for name, value in vars(owner).items():
        if name in skip or isinstance(value, (io.IOBase, logging.Logger)):
            continue
        if _can_be_pickled(value):
            found[name] = value
        elif not callable(value):
            missed.append(name)
    return found, missed


def numbers(owner: Any) -> dict[str, Any]:
    """The attributes that are plain numbers or flags."""
    return {name: value for name, value in vars(owner).items() if isinstance(value, (int, float))}


def label(number: int, callback: Any) -> str:
    """The name of a callback's state, in a checkpoint and in messages."""
    return f"(callback {number}, {type(callback).__name__})"


def _can_be_pickled(value: Any) -> bool:
    try:
        _Trial(_Discard(), protocol=5).dump(value)
    except Exception as error:  # whatever a library's `__reduce__` chooses to raise
        if is_the_hosts(error):
            raise
        return False
    return True


class _Discard:
    def write(self, data: Any) -> None:
        pass


class _Trial(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if forgets_when_pickled(value.__class__):
            raise pickle.PicklingError
        return NotImplemented
