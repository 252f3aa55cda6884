"""When one loop saves, and when it stops. What it saves is the caller's business."""

from __future__ import annotations

import contextlib
import functools
import os
import signal
import sys
import threading
from time import monotonic
from typing import Any

from . import _storage, _task
from ._files.keeper import Keeper
from ._storage import ReadPayload, Storage, WritePayload
from ._task import board, elapsed
from ._wire import (
    CLOCK_OFFSET,
    FRACTION,
    LISTENING,
    LOOPS,
    PERIOD,
    POSITION,
    STOP,
    Grant,
    Saved,
    Stopped,
)

_RUN_PER_SAVE = 49  # seconds of work for each second of saving: 2% of the time

_stopped: list[Grant | None] = [None]  # the grant of the launch, once that has been told to stop
_keepers: list[tuple[Grant, Keeper]] = []


def saved_keys() -> set[str]:
    """The keys of the loops that have a checkpoint, sound or not. Asking changes nothing."""
    return _storage.keys(_task.grant.checkpoint_dir) if _task.grant else set()


def begin_script() -> None:
    """Call it before a script runs whose loops have keys, and may get their savers late.

    The script then finds the files of its first launch, and so takes the same way to its loops.
    """
    if keeper := _keeper():
        if saved_keys():
            keeper.hide_later_files()
        else:
            keeper.go_to_start(has_lost_checkpoint=False)


def _keeper() -> Keeper | None:
    grant = _task.grant
    if not grant or not grant.kept_dirs:
        return None
    if not _keepers or _keepers[0][0] is not grant:
        _keepers[:] = [(grant, Keeper(grant))]
    return _keepers[0][1]


class Saver:
    """The checkpoints of one loop in a task.

    `key` names the loop in every launch, and must be fit for a file's name. Without one, loops
    are numbered in the order of their creation, and `load` must be called as the loop begins.
    """

    def __init__(self, key: str | None = None) -> None:
        assert _task.grant
        self._number = int(board[LOOPS])
        board[LOOPS] = self._number + 1
        self._is_numbered = key is None
        self._keeper = _keeper()
        folder, task = _task.grant.checkpoint_dir, _task.grant.task
        self.storage = Storage(folder, task, key or str(self._number), self._keeper)
        # Nobody knows how many loops will come, so a later one has only what is left of the bar.
        self._bar_start = board[FRACTION] if self._number and board[FRACTION] > 0 else 0.0
        self._bar_left = 1.0 - self._bar_start
        self._fraction = 0.0
        self._is_finished = False
        self._saved_at = elapsed()
        self._least_interval = 0.0

    def load(self, read_payload: ReadPayload) -> bool:
        """Take the state and the files back to the loop's checkpoint. Tell whether it had one."""
        had_one = self.storage.exists()
        resumed = self.storage.load(read_payload)
        if self._keeper and not resumed:
            if self._is_numbered and self._number == 0:
                self._keeper.go_to_start(has_lost_checkpoint=had_one)
            elif self._is_numbered:  # the loop before it has seen to the files
                self._keeper.begin_loop()
            elif had_one:
                self._keeper.start_afresh()
        self._saved_at = elapsed()
        return resumed

    # The next two run at every iteration, so they avoid calls, even of `min` and `max`.

    def report(self, fraction: float) -> float:
        """Report the part of this loop that is done. Return it, but no more than 1."""
        shown = self._bar_start + self._bar_left * fraction
        if 0.0 <= shown <= 1.0:
            board[FRACTION] = shown
        else:
            _task.report_out_of_range(shown)
        self._fraction = fraction = 1.0 if fraction > 1.0 else fraction
        board[POSITION] = self._number + fraction
        return fraction

    def is_due(self) -> bool:
        """Tell at a safe point whether it is time to save, or the task has been asked to stop."""
        if self._keeper:
            self._keeper.passed_safe_point()
        if board[STOP]:
            return True
        unsaved = monotonic() + board[CLOCK_OFFSET] - self._saved_at
        return unsaved >= board[PERIOD] and unsaved >= self._least_interval

    def save(self, write_payload: WritePayload) -> None:
        if _stopped[0] is _task.grant:
            raise SystemExit(0)  # the script has caught the first, and so skipped some work
        started = elapsed()
        if self._is_numbered and self._number:
            self.storage.drop_older_of(str(self._number - 1))  # there may be a great many loops
        self.storage.save(write_payload)
        self._saved_at = elapsed()
        self._least_interval = _RUN_PER_SAVE * (self._saved_at - started)
        _task.emit(Saved(self._saved_at - started))

    def stop_if_asked(self) -> None:
        """Raise SystemExit if the task has been asked to stop. Call it just after a save."""
        if board[STOP]:
            _stopped[0] = _task.grant
            _task.emit(Stopped(self._fraction))
            raise SystemExit(0)

    def listen(self) -> None:
        """Have a quit wait for the next safe point, unless the loop is over."""
        if not self._is_finished:
            board[LISTENING] = os.getpid()
            _sigterm_request().install()

    def pause(self) -> None:
        """Expect no safe point until `listen` is called again. Any thread may call it."""
        if not self._is_finished:
            board[LISTENING] = 0

    def finish(self) -> None:
        """The loop is over. There is nothing more to save, and the launcher stops us by signal."""
        if not self._is_finished:
            self.pause()
            self._is_finished = True
            _sigterm_request().remove()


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
        if board[LISTENING]:
            board[STOP] = 1
        else:  # the loop was paused by another thread, which could not remove this handler
            self.remove()
            signal.raise_signal(number)

    def install(self) -> None:
        if not self._is_installed():
            with contextlib.suppress(ValueError):  # only the main thread may set handlers
                self._previous = signal.signal(signal.SIGTERM, self) or signal.SIG_DFL

    def remove(self) -> None:
        if self._is_installed():
            with contextlib.suppress(ValueError):
                signal.signal(signal.SIGTERM, self._previous)
                self._previous = signal.SIG_DFL  # Lightning's holds its trainer, and so the model

    def _is_installed(self) -> bool:
        return id(signal.getsignal(signal.SIGTERM)) == id(self)


_sigterm_request = functools.cache(_SigtermRequest)
