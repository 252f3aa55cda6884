"""When to save and when to stop."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from . import _codec, _task
from ._state import State, find_anchors
from ._storage import Storage
from ._task import board, elapsed, progress
from ._wire import LISTENING, LOOPS, PERIOD, STOP, Saved, Stopped

_RUN_PER_SAVE = 49  # seconds of work for each second of saving: 2% of the time
_POSITION = "(the loop's position)"


class Checkpoint:
    """Keeps `state` across the stops and crashes of a task. Creating one restores it at once.

    `resumed` tells whether there was anything to restore.
    """

    def __init__(self, state: Mapping[str, Any]) -> None:
        self.resumed = False
        self._fraction = 0.0
        position = State(lambda: self._fraction, lambda saved: setattr(self, "_fraction", saved))
        self._anchors = find_anchors({**state, _POSITION: position})
        self._storage = None
        if not _task.grant:
            return
        if board[LOOPS]:
            raise RuntimeError(
                "a task has one boinctask.steps loop or Checkpoint, and this is its second; "
                "let one loop count through all the phases"
            )
        board[LOOPS] = 1
        self._storage = Storage(_task.grant.checkpoint_dir, _task.grant.task)
        self.resumed = self._storage.load(lambda file: _codec.read(self._anchors, file))
        self._checked = False
        self._finished = self._fraction >= 1.0
        self._saved_at = elapsed()
        self._least_interval = 0.0
        self._sigterm = _SigtermRequest()
        progress(self._fraction, 1)
        self._listen()

    def step(self, done: float, total: float) -> None:
        """Mark a safe point: report progress, save if it is time, and exit if asked to stop."""
        if not self._storage:
            return
        progress(done, total)
        self._fraction = min(float(done / total), 1.0) if total else 1.0
        if not self._checked:
            self._checked = True
            _codec.check(self._anchors)
        ending = self._fraction >= 1.0 and not self._finished
        due = elapsed() - self._saved_at >= max(board[PERIOD], self._least_interval)
        if due or ending or board[STOP]:
            self.save()
            if board[STOP]:
                _task.emit(Stopped(self._fraction))
                raise SystemExit(0)
            if ending:
                self._finish()

    def save(self) -> None:
        """Save now. Call it only where the state is whole."""
        if not self._storage:
            return
        started = elapsed()
        self._storage.save(lambda sink: _codec.write(self._anchors, sink))
        self._saved_at = elapsed()
        self._least_interval = _RUN_PER_SAVE * (self._saved_at - started)
        _task.emit(Saved(self._saved_at - started))

    def _listen(self) -> None:
        """Once the loop is over there is nothing to save, and the launcher stops us by signal."""
        if not self._storage:
            return
        board[LISTENING] = not self._finished
        if self._finished:
            self._sigterm.remove()
        else:
            self._sigterm.install()

    def _finish(self) -> None:
        self._finished = True
        self._listen()


class _SigtermRequest:
    """Makes SIGTERM a request to stop at the next safe point, in this process only."""

    def __init__(self) -> None:
        self._previous: Any = signal.SIG_DFL
        if sys.platform != "win32":
            # A worker must die of SIGTERM, or Pool.terminate() hangs. The signal is held back
            # until the child has dropped our handler, which would swallow an early one.
            held, masks = [signal.SIGTERM], threading.local()

            def before() -> None:
                masks.usual = signal.pthread_sigmask(signal.SIG_BLOCK, held)

            def after() -> None:
                signal.pthread_sigmask(signal.SIG_SETMASK, masks.usual)

            os.register_at_fork(after_in_child=self.remove)
            os.register_at_fork(before=before, after_in_parent=after, after_in_child=after)

    def __call__(self, number: int, frame: object) -> None:
        board[STOP] = 1

    def install(self) -> None:
        with contextlib.suppress(ValueError):  # only the main thread may set handlers
            self._previous = signal.signal(signal.SIGTERM, self) or signal.SIG_DFL

    def remove(self) -> None:
        if id(signal.getsignal(signal.SIGTERM)) == id(self):
            with contextlib.suppress(ValueError):
                signal.signal(signal.SIGTERM, self._previous)


def steps(n_or_range: int | range, /, **state: Any) -> Iterable[int]:
    """The steps not yet done. Every keyword is state, restored now and saved between steps."""
    numbers = n_or_range if isinstance(n_or_range, range) else range(n_or_range)
    if not _task.grant:
        find_anchors(state)
        return numbers
    done = [0]
    checkpoint = Checkpoint({**state, "(the steps done)": done})

    def remaining() -> Iterator[int]:
        try:
            for number in numbers[done[0] :]:
                yield number
                done[0] += 1
                checkpoint.step(done[0], len(numbers))
        finally:
            checkpoint._finish()  # also after a `break`

    return remaining()
