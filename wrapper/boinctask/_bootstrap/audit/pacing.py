"""Counts the script's steps, records its progress and its saves, and holds it as planned."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
import time
from collections.abc import Callable
from typing import Any

from ... import _task
from ..._wire import FRACTION, STOP
from ..imports import after_import
from ..patching import around
from .journal import EXIT, PLANNED, REPORT, SAFE_POINT, Journal
from .writes import written

_POLL_SECONDS = 0.01
# A tight loop must not flood the journal. So a count is recorded when it has grown by this
# share, and progress when it has moved by this much.
_COUNT_GROWTH, _PROGRESS_CHANGE = 0.01, 0.005
_PROGRESS_TAIL_BYTES = 256


def install(journal: Journal) -> None:
    pacer = _Pacer(journal)
    sys.addaudithook(pacer.hear)
    atexit.register(pacer.exiting)
    around(_task, "progress")(pacer.progress)
    sys.modules["boinctask"].progress = _task.progress  # type: ignore[attr-defined]

    def watch(module: Any) -> None:
        for name in ("is_due", "save", "load", "finish"):
            around(module.Saver, name)(getattr(pacer, name))
        around(module.Saver, "report")(pacer.progress)

    after_import("boinctask._saver", watch)


class _Pacer:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._plan = journal.plan()
        self._pid = os.getpid()
        self._is_resumed = journal.is_released(PLANNED)
        self._must_hold = bool(self._plan.hold_at) and not self._is_resumed
        self._counts = {SAFE_POINT: 0, REPORT: 0}
        self._recorded, self._loop_start = dict(self._counts), dict(self._counts)
        self._has_saved = self._has_saved_as_planned = False
        self._must_digest = False
        self._fraction = 0.0
        self._progress_written_at = self._imported_at = 0.0
        self._stamp = self._checkpoint_stamp()
        journal.record("started")

    def hear(self, event: str, args: tuple[Any, ...]) -> None:
        """Take one of Python's audit events. It comes before what it announces."""
        if event == "import":
            self._imported_at = time.monotonic()
        elif self._plan.progress_file or self._plan.checkpoint_file:
            path = written(event, args)
            if path in (self._plan.progress_file, self._plan.checkpoint_file) and self._is_main():
                self._read_progress_file()
                self._count(REPORT)
                if path == self._plan.progress_file:
                    self._progress_written_at = time.monotonic()

    def progress(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        if self._is_main():
            self._note_progress(_task.board[FRACTION])
            self._count(REPORT)
        return result

    def is_due(self, original: Callable[[Any], bool], saver: Any) -> bool:
        if self._must_digest:
            self._must_digest = False
            self._digest("a step later")
        self._count(SAFE_POINT)
        is_due = original(saver)
        if self._is_past_save_at():
            return bool(_task.board[STOP]) or not self._has_saved_as_planned
        # However short the sample is, an undisturbed run shows whether the script can save.
        return is_due or not (self._has_saved or self._is_resumed)

    def save(self, original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        if self._has_saved_as_planned:
            self._hold()
        original(*args, **kwargs)
        self._has_saved = True
        self._journal.record("saved", self._counts)
        if self._is_past_save_at():
            self._has_saved_as_planned = self._must_digest = True
            self._digest("saved")

    def load(self, original: Callable[..., bool], *args: Any, **kwargs: Any) -> bool:
        resumed = original(*args, **kwargs)
        self._loop_start = dict(self._counts)
        self._journal.record("loop", self._counts[SAFE_POINT], resumed)
        if resumed or self._must_hold:  # of several loops, the last counts
            self._digest("loaded")
            self._must_digest = resumed
        return resumed

    def finish(self, original: Callable[[Any], None], saver: Any) -> None:
        if self._is_main():
            self._journal.record("loop ended", self._counts[SAFE_POINT])
            if self._is_past_save_at():
                self._hold()
        original(saver)

    def exiting(self) -> None:
        if self._is_main():
            self._read_progress_file()
            if self._is_past_save_at():
                self._hold()
            self._wait(EXIT)

    def _is_past_save_at(self) -> bool:
        return self._must_hold and 0 < self._plan.save_at <= self._counts[SAFE_POINT]

    def _is_main(self) -> bool:
        """A child of `os.fork` inherits all of this."""
        return os.getpid() == self._pid

    def _count(self, name: str) -> None:
        if not any(self._counts.values()):
            self._journal.record("imported", at=self._imported_at)
        if (stamp := self._checkpoint_stamp()) not in (None, self._stamp):
            self._stamp, self._has_saved = stamp, True
            self._journal.record("saved", self._counts)
        count = self._counts[name] = self._counts[name] + 1
        if count - self._recorded[name] >= _COUNT_GROWTH * (count - self._loop_start[name]):
            self._recorded[name] = count
            self._journal.record("counted", name, count)
        if name == self._plan.unit and count >= self._plan.hold_at and not self._awaits_save():
            self._hold()

    def _awaits_save(self) -> bool:
        if self._plan.save_at:
            return not self._has_saved_as_planned
        return self._plan.awaits_own_save and not self._has_saved

    def _hold(self) -> None:
        if self._must_hold:
            self._must_hold = False
            self._wait(PLANNED)

    def _wait(self, hold: str) -> None:
        self._journal.record("held", hold)
        while not (self._journal.is_released(hold) or _task.board[STOP]):
            time.sleep(_POLL_SECONDS)

    def _digest(self, moment: str) -> None:
        if self._plan.digests:
            from . import variables

            self._journal.record("variables", moment, variables.digests())

    def _note_progress(self, fraction: float, at: float = 0) -> None:
        has_moved = not self._fraction or abs(fraction - self._fraction) >= _PROGRESS_CHANGE
        if fraction > 0 and has_moved:
            self._fraction = fraction
            self._journal.record("progress", fraction, at=at)

    def _read_progress_file(self) -> None:
        """Record what the script last wrote there, with the time at which it did."""
        written_at, self._progress_written_at = self._progress_written_at, 0.0
        if not written_at:
            return
        with contextlib.suppress(OSError, IndexError, ValueError):
            with open(self._plan.progress_file, "rb") as file:
                file.seek(max(file.seek(0, os.SEEK_END) - _PROGRESS_TAIL_BYTES, 0))
                last_line = file.read().strip().splitlines()[-1]
            self._note_progress(float(last_line.split()[0]), written_at)

    def _checkpoint_stamp(self) -> object:
        with contextlib.suppress(OSError):
            if self._plan.checkpoint_file:
                found = os.stat(self._plan.checkpoint_file)
                return found.st_ino, found.st_size, found.st_mtime_ns
        return None
