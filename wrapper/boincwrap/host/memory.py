"""Works out each process's share of a tree's memory, so that a shared page counts once.

The system can say that only by walking every page, at several milliseconds a gigabyte. So it is
asked when the tree has changed and a budget of CPU time allows. Until the next time, a share moves
with the process's private memory.
"""

import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

_CPU_SHARE = 0.0003  # of a core may go into walking pages
_MOST_CREDIT_SECONDS = 0.1  # so much of that can be saved up, and a tree starts with it
_NOTABLE_CHANGE = 0.05  # of the summed resident sizes
_STALE_SECONDS = 10  # a page that is copied on a write changes no resident size


class Usage(NamedTuple):
    """What is cheap to learn of a process, in bytes."""

    resident: int
    private: int  # the part of it that no file or named segment backs


Measure = Callable[[Mapping[int, Usage]], dict[int, int]]
"""Walks the pages of these processes, and returns the shares of those that it could measure."""


class Meter:
    def __init__(self, measure: Measure) -> None:
        self._measure = measure
        self._offsets: dict[int, int] = {}  # each process's share, less its private memory
        self._measured: Mapping[int, Usage] = {}
        self._measured_at = self._credited_at = time.monotonic()
        self._credit = _MOST_CREDIT_SECONDS
        self._last_cost = 0.0

    def shares(self, usages: Mapping[int, Usage]) -> dict[int, int]:
        """Return each process's share in bytes, by pid."""
        if len(usages) <= 1:
            return {pid: usage.resident for pid, usage in usages.items()}
        # A new process starts at nothing: after a fork, all that it has is still its parent's.
        self._offsets = {pid: self._offsets.get(pid, -each.private) for pid, each in usages.items()}
        if self._has_credit() and self._is_out_of_date(usages):
            self._walk(usages)
        shares = {
            pid: min(max(usage.private + self._offsets[pid], 0), usage.resident)
            for pid, usage in usages.items()
        }
        # The tree never holds less than its largest process, whoever else shares those pages.
        largest = max(usages, key=lambda pid: usages[pid].resident)
        shares[largest] += max(usages[largest].resident - sum(shares.values()), 0)
        return shares

    def _has_credit(self) -> bool:
        now = time.monotonic()
        earned = (now - self._credited_at) * _CPU_SHARE
        self._credit, self._credited_at = min(self._credit + earned, _MOST_CREDIT_SECONDS), now
        return self._credit > 0

    def _is_out_of_date(self, usages: Mapping[int, Usage]) -> bool:
        before, now = _resident(self._measured), _resident(usages)
        if usages.keys() != self._measured.keys() or abs(now - before) > before * _NOTABLE_CHANGE:
            return True
        # The savings are for changes that show. A walk on the off chance waits until it is earned,
        # and until half of them are back.
        pause = max(_STALE_SECONDS, self._last_cost / _CPU_SHARE)
        is_stale = time.monotonic() - self._measured_at > pause
        return is_stale and self._credit > _MOST_CREDIT_SECONDS / 2

    def _walk(self, usages: Mapping[int, Usage]) -> None:
        started = time.thread_time()
        shares = self._measure(usages)
        self._last_cost = time.thread_time() - started
        self._credit -= self._last_cost
        self._offsets |= {pid: share - usages[pid].private for pid, share in shares.items()}
        if shares:
            self._measured, self._measured_at = usages, time.monotonic()


def _resident(usages: Mapping[int, Usage]) -> int:
    return sum(usage.resident for usage in usages.values())
