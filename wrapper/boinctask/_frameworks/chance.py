"""Snapshots of all that decides what comes next by chance, as bytes that are quick to compare."""

from __future__ import annotations

import os
import pickle
import random
from collections.abc import Mapping
from typing import Any

import numpy
import torch

from .. import _gpu
from .attributes import numbers

# By owner and attribute. The global generators have the owner "".
Snapshot = dict[tuple[str, str], bytes]

_THIS_PROCESS = "this process"
_PICKLED_GENERATORS = (random.Random, numpy.random.RandomState, numpy.random.Generator)


def take(owners: Mapping[str, Any] = {}) -> Snapshot:
    """Read the global generators, and the generators and counters that `owners` hold."""
    snapshot = {
        ("", "python"): pickle.dumps(random.getstate()),
        ("", "numpy"): pickle.dumps(numpy.random.get_state(legacy=False)),
        ("", "torch"): pickle.dumps(_TorchState(torch.default_generator)),
    }
    if _gpu.is_in_use():
        snapshot["", "cuda"] = pickle.dumps(_TorchState(_gpu.global_generator()))
    for label, owner in owners.items():
        for name, value in numbers(owner).items():
            # Hugging Face's collators drop a generator that another process has made.
            is_our_id = "pid" in name and value == os.getpid()
            snapshot[label, name] = pickle.dumps(_THIS_PROCESS if is_our_id else value)
        for name, value in vars(owner).items():
            if isinstance(value, torch.Generator):
                snapshot[label, name] = pickle.dumps(_TorchState(value))
            elif type(value) in _PICKLED_GENERATORS:
                snapshot[label, name] = pickle.dumps(value)
    return snapshot


def put_back(snapshot: Snapshot, owners: Mapping[str, Any] = {}) -> None:
    """Restore a snapshot, or a part of one. Generators are restored in place."""
    for (label, name), data in snapshot.items():
        saved = pickle.loads(data)
        if label in owners:
            _put_attribute(vars(owners[label]), name, saved)
        elif (label, name) == ("", "python"):
            random.setstate(saved)
        elif (label, name) == ("", "numpy"):
            numpy.random.set_state(saved)
        elif (label, name) == ("", "torch"):
            saved.put_into(torch.default_generator)
        elif (label, name) == ("", "cuda"):
            _gpu.set_generator(saved.tensor())


def _put_attribute(attributes: dict[str, Any], name: str, saved: Any) -> None:
    now = attributes.get(name)
    if isinstance(saved, _TorchState):
        attributes[name] = saved.put_into(now or torch.Generator(saved.device))
    elif saved == _THIS_PROCESS:
        # Only with its generator: for an open file, the script must see that the process is new.
        if "generator" in name:
            attributes[name] = os.getpid()
    elif isinstance(saved, (int, float)):
        # One that was not a number from the start may be a file's descriptor.
        if isinstance(now, (int, float)):
            attributes[name] = saved
    elif type(now) is not type(saved):  # it is made at its first use
        attributes[name] = saved
    elif isinstance(saved, random.Random):
        now.setstate(saved.getstate())  # type: ignore[union-attr]
    elif isinstance(saved, numpy.random.RandomState):
        now.set_state(saved.get_state(legacy=False))  # type: ignore[union-attr]
    else:
        now.bit_generator.state = saved.bit_generator.state  # type: ignore[union-attr]


class _TorchState:
    """A torch generator's state. A tensor's own pickle is slow, and differs for equal tensors."""

    def __init__(self, generator: Any) -> None:
        self.device = generator.device.type
        self.data = generator.get_state().numpy().tobytes()

    def tensor(self) -> Any:
        return torch.frombuffer(bytearray(self.data), dtype=torch.uint8)

    def put_into(self, generator: Any) -> Any:
        generator.set_state(self.tensor())
        return generator
