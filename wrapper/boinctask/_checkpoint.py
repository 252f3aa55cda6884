"""A loop's state, kept across the stops and crashes of a task."""

from __future__ import annotations

import os
import sys
import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from . import _loops, _task
from ._place import Place
from ._registered import Registered, refuse_unrestorable
from ._state import State
from ._task import board
from ._wire import LISTENING

_POSITION = "(the loop's position)"


class Checkpoint:
    """Keeps `state` across the stops and crashes of a task. Creating one restores it at once.

    `resumed` tells whether there was anything to restore.
    """

    def __init__(self, state: Mapping[str, Any]) -> None:
        self.resumed = False
        self._fraction = 0.0
        this = weakref.proxy(self)  # a cycle would keep the state alive after the loop
        position = State(lambda: this._fraction, lambda saved: setattr(this, "_fraction", saved))
        self._is_in_task = bool(_task.grant)
        if not self._is_in_task:
            refuse_unrestorable(state)
            return
        self._state = Registered({**state, _POSITION: position})
        self._place = Place()
        self._saver = self._place.saver
        self.resumed = self._saver.load(self._state.read)
        self._checked = self._is_located = self._finished = False
        self._created_at = _loops.places(sys._getframe(1))
        self._saver.report(self._fraction)
        if self._fraction >= 1.0:
            self._finish()
        else:
            self._listen()
            self._place.watch(_loops.about_to_step(sys._getframe(1)))

    def step(self, done: float, total: float) -> None:
        """Mark a safe point: report progress, save if it is time, and exit if asked to stop."""
        if not self._is_in_task:
            return
        self._place.refuse_if_overtaken()
        if not self._finished and not (self._is_located and board[LISTENING]):
            self._is_located = True
            self._place.watch(_loops.entered_since(self._created_at, sys._getframe(1)))
            self._listen()
        self._pass(float(done / total) if total else 1.0)

    def save(self) -> None:
        """Save now. Call it only where the state is whole."""
        if self._is_in_task:
            self._place.refuse_if_overtaken()
            self._saver.save(self._state.write)

    def _pass(self, fraction: float, must_save: bool = False) -> None:
        self._fraction = self._saver.report(fraction)
        if not self._checked:
            self._checked = True
            self._state.check()
        ending = fraction >= 1.0 and not self._finished
        if self._saver.is_due() or ending or must_save:
            self.save()
            self._saver.stop_if_asked()
            if ending:
                self._finish()

    def _listen(self) -> None:
        if self._is_in_task:
            self._saver.listen()

    def _finish(self) -> None:
        self._finished = True
        self._place.finish()


def steps(n_or_range: int | range, /, **state: Any) -> Iterable[int]:
    """The steps not yet done. Every keyword is state, restored now and saved between steps."""
    numbers = n_or_range if isinstance(n_or_range, range) else range(n_or_range)
    if not _task.grant:
        refuse_unrestorable(state)
        return numbers
    done = [0]
    return _remaining(numbers, done, Checkpoint({**state, "(the steps done)": done}))


def _remaining(numbers: range, done: list[int], checkpoint: Checkpoint) -> Iterator[int]:
    """Yield the steps, and leave a checkpoint from which the code after the loop can run again.

    That is one at the loop's end if the state is all that such code needs. Otherwise it is one
    before the last iteration, which the next launch then repeats.
    """
    place, saver, total, pid = checkpoint._place, checkpoint._saver, len(numbers), os.getpid()
    place.refuse_if_overtaken()
    loop = place.loop = _loops.asking_for_an_item(sys._getframe(1))
    if loop and not loop.holds(checkpoint._created_at.get((loop.frame_id, loop.code), 0)):
        place.watch(loop)  # a variable holds this iterator, so a `break` will not close it
    repeats_last = bool(loop and loop.leaves_names())
    saves_at = {saver.storage.last_exit(), total - 1 if repeats_last else None}
    try:
        for count, number in enumerate(numbers[done[0] :], start=done[0] + 1):
            yield number
            if Place.current is not place or not board[LISTENING]:
                place.refuse_if_overtaken()
                place.loop = loop = None  # another `for` has taken this iterator up
                saver.listen()
            done[0] = count
            if count == total and repeats_last:
                saver.report(1.0)
                saver.stop_if_asked()
            else:
                must_save = count in saves_at
                checkpoint._pass(count / total, must_save)
    except GeneratorExit:
        if os.getpid() == pid and Place.current is place:
            if loop and not repeats_last and loop.is_at_plain_break(sys._getframe()):
                done[0] = total
                checkpoint.save()
            else:  # a replay will save before this iteration
                saver.storage.note_exit(done[0])
    finally:
        if os.getpid() == pid:
            checkpoint._finish()
