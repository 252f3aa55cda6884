"""A DataLoader's batches as state, so that a task resumes in the middle of an epoch."""

from __future__ import annotations

import array
import contextlib
import importlib
import random
import sys
from collections.abc import Iterator
from typing import Any


class Batches:
    """An endless iterator over `loader`, epoch after epoch, to be registered as state.

    Each batch is made under a random seed of its own, so random augmentation gives the same
    result after a resume, and with any number of workers.
    """

    def __init__(self, loader: Any) -> None:
        data = importlib.import_module("torch.utils.data")
        if isinstance(loader.dataset, data.IterableDataset) or loader.batch_sampler is None:
            raise TypeError("boinctask.Batches needs a map-style dataset and a batch size")
        if not len(loader):
            raise ValueError("boinctask.Batches needs a loader with at least one batch")
        self._loader = loader
        # The epoch's order is kept as it was drawn, since a sampler cannot be asked for it again.
        self._order: list[array.array[int]] = []
        self._seed = 0
        self._served = 0
        self._stream: Iterator[Any] | None = None

    def __getattr__(self, name: str) -> Any:
        """The loader's own attributes, such as `dataset` and `batch_size`."""
        if name.startswith("_"):
            raise AttributeError(f"'Batches' object has no attribute {name!r}")
        return getattr(self._loader, name)

    def __len__(self) -> int:
        """The batches in one epoch."""
        return len(self._loader)

    def __iter__(self) -> Batches:
        return self

    def __next__(self) -> Any:
        torch = sys.modules["torch"]
        if self._served == len(self._order):
            self._order = [array.array("q", batch) for batch in self._loader.batch_sampler]
            self._seed = int(torch.randint(2**31, (), generator=self._loader.generator))
            self._served = 0
            self._stream = None
        if self._stream is None:
            self._stream = self._rest_of_epoch(torch)
        batch = next(self._stream)
        self._served += 1
        return batch

    def state_dict(self) -> dict[str, Any]:
        return {
            "order": self._order,
            "seed": self._seed,
            "served": self._served,
            "generators": [generator.get_state() for generator in self._generators()],
        }

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self._order, self._seed, self._served = saved["order"], saved["seed"], saved["served"]
        for generator, state in zip(self._generators(), saved["generators"]):
            generator.set_state(state)
        self._stream = None

    def _generators(self) -> list[Any]:
        owners = (self._loader, getattr(self._loader.batch_sampler, "sampler", None))
        found = (getattr(owner, "generator", None) for owner in owners)
        return [generator for generator in found if generator is not None]

    def _rest_of_epoch(self, torch: Any) -> Iterator[Any]:
        loader = self._loader
        keys = [(self._seed + n, list(batch)) for n, batch in enumerate(self._order)]
        copied = ("num_workers", "pin_memory", "timeout", "worker_init_fn", "prefetch_factor")
        return iter(  # type: ignore[no-any-return]
            torch.utils.data.DataLoader(
                _SeededBatches(loader.dataset, loader.collate_fn),
                sampler=keys[self._served :],
                batch_size=None,
                collate_fn=_unchanged,
                # A new iterator draws on the default device, and must spare the global generator.
                generator=torch.Generator(torch.empty(0).device),
                multiprocessing_context=loader.multiprocessing_context,
                **{option: getattr(loader, option) for option in copied},
            )
        )


class _SeededBatches:
    def __init__(self, dataset: Any, collate: Any) -> None:
        self.dataset = dataset
        self._collate = collate

    def __getitem__(self, key: tuple[int, list[int]]) -> Any:
        seed, indices = key
        with _seeded(seed):
            if getattr(self.dataset, "__getitems__", None):
                return self._collate(self.dataset.__getitems__(indices))
            return self._collate([self.dataset[index] for index in indices])


def _unchanged(batch: Any) -> Any:
    return batch


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Seed the CPU's global generators, and put them back, as this may be the main process."""
    cpu = sys.modules["torch"].default_generator
    with contextlib.ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        random.seed(seed)
        restore.callback(cpu.set_state, cpu.get_state())
        cpu.manual_seed(seed)
        if "numpy" in sys.modules:
            numpy_random = sys.modules["numpy"].random
            restore.callback(numpy_random.set_state, numpy_random.get_state())
            numpy_random.seed(seed % 2**32)
        yield
