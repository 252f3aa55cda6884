"""Measures a slot while the app runs, for a small and bounded share of the CPU."""

import time
from pathlib import Path

from boincwrap import files
from boincwrap.formats import layout

_TIME_SHARE = 0.00025  # may go into measuring
_SHORTEST_PAUSE_SECONDS = 10


class SlotMeter:
    def __init__(self, slot: Path) -> None:
        self._slot = slot
        # These have most of a slot's files, and stay as they are once the app has started.
        self._settled = {str(slot / name) for name in (layout.RUNTIME, layout.SLOT_STORE)}
        self._settled_bytes: int | None = None
        self._next_time = 0.0

    def size_if_due(self) -> int | None:
        """Return the slot's size in bytes, or None if it is too soon to look again."""
        if time.monotonic() < self._next_time:
            return None
        if self._settled_bytes is None:
            self._settled_bytes = sum(map(files.size, self._settled))
        started = time.monotonic()
        size = self._settled_bytes + files.size(self._slot, skipped=self._settled)
        cost = time.monotonic() - started
        self._next_time = started + max(cost / _TIME_SHARE, _SHORTEST_PAUSE_SECONDS)
        return size
