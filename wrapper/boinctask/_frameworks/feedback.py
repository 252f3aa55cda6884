"""Finds out whether training changes what a stream yields, as in reinforcement learning.

Such a stream's batches cannot be made again from a later state of the model.
"""

from __future__ import annotations

import hashlib
import pickle
from collections.abc import Sequence
from typing import Any

from torch.nn import Module
from torch.utils.data import IterableDataset

from .._errors import is_the_hosts


class Feedback:
    """Create it before the first batch, and ask it after that batch."""

    def __init__(self, model: Any, loaders: Sequence[Any]) -> None:
        datasets = (getattr(loader, "dataset", None) for loader in loaders)
        streams = [each for each in datasets if isinstance(each, IterableDataset)]
        # A method stands for its object.
        held = [getattr(each, "__self__", each) for one in streams for each in vars(one).values()]
        layers, attributes = set(model.modules()), set(map(id, vars(model).values()))
        self._uses_model = any(isinstance(each, Module) and each in layers for each in held)
        self._shared = [each for each in held if id(each) in attributes]
        self._at_start = list(map(_digest, self._shared))

    def exists(self) -> bool:
        return self._uses_model or self._at_start != list(map(_digest, self._shared))


def _digest(value: Any) -> bytes | None:
    try:
        return hashlib.sha256(pickle.dumps(value)).digest()
    except Exception as error:  # whatever a library's `__reduce__` chooses to raise
        if is_the_hosts(error):
            raise
        return None
