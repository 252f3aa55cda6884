"""Passes a script's numbers to the launcher, cheaply enough for a call in every iteration."""

from __future__ import annotations

import atexit
import math
from typing import SupportsFloat

from . import _task, _wire

_FREE_CALLS = 100  # of each name. After these, one in each pause is passed on
_PAUSE_SECONDS = 5.0  # each wakes the launcher, which keeps only 64 points of a curve


class _Series:
    def __init__(self) -> None:
        self._calls = 0
        self._sent_at = 0.0
        self._held: _wire.Measured | None = None

    def add(self, point: _wire.Measured) -> None:
        self._calls += 1
        self._held = point
        if self._calls <= _FREE_CALLS or point.seconds - self._sent_at >= _PAUSE_SECONDS:
            self.flush()

    def flush(self) -> None:
        point, self._held = self._held, None
        if point:
            self._sent_at = point.seconds
            _task.emit(point)


_series: dict[str, _Series] = {}


def metrics(**numbers: SupportsFloat | None) -> None:
    """Report numbers, such as the loss, for the learning curves on the project's status page."""
    seconds, reported = _task.elapsed(), _task.board[_wire.FRACTION]
    fraction = reported if reported > 0 else 0.0  # the script may report no progress
    for name, number in numbers.items():
        if number is None:
            continue
        if not hasattr(number, "__float__"):
            raise TypeError(f"boinctask.metrics: {name} must be a number, not {number!r:.60}")
        value = float(number.item() if hasattr(number, "item") else number)
        if name not in _series and len(_series) < _wire.MOST_METRICS:
            _series[name] = _Series()
            atexit.register(_series[name].flush)
        if name not in _series:
            _task.note_once(f"boinctask.metrics keeps only the first {_wire.MOST_METRICS} names")
        elif math.isfinite(value):
            _series[name].add(_wire.Measured(name, value, seconds, fraction))
