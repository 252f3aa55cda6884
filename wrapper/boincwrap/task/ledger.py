"""A task's accounts over all its launches: how far it is, what it has used, and what went wrong."""

import contextlib
import time
import weakref
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from boincwrap import files
from boincwrap.client.connection import Connection, Status
from boincwrap.formats import layout, state
from boincwrap.formats.state import History, SlotState
from boincwrap.host import Member, ProcessTree
from boincwrap.task.context import Task
from boincwrap.task.curves import Curves
from boincwrap.task.slot_meter import SlotMeter

_ALMOST_DONE = 0.999  # the client is told 1 only once the outputs are delivered
_MOST_NOTES, _LONGEST_NOTE = 12, 300

# Where a script reports no progress, a checkpoint after this long a run stands for getting further.
_STEADY_SECONDS = 3600


class Ledger:
    """Keeps the slot's state file and the client up to date. Only its methods change `state`."""

    def __init__(self, task: Task, client: Connection, notes: Iterable[str] = ()) -> None:
        self._task = task
        self._client = client
        self._control = client.control
        self._earlier = self._state = _recall(task)
        self._started = self._control.running_time()
        self._fraction = self._state.fraction
        self.curves = Curves(client, self.elapsed())
        self._counted: weakref.WeakKeyDictionary[ProcessTree, float] = weakref.WeakKeyDictionary()
        self._slot_meter = SlotMeter(task.slot)
        self._last_trickle_up = 0.0
        # The client may have missed the end of an earlier launch, so our own record counts too.
        self._status = Status(
            max(task.init.wu_cpu_time, self._state.cpu),
            max(task.init.wu_cpu_time, self._state.checkpoint_cpu),
        )
        self._report_progress()
        if self._state.launches and self._state.gpu != task.gpu:
            self.note(f"the task moved from {_device(self._state.gpu)} to {_device(task.gpu)}")
        self._change(launches=self._state.launches + 1, gpu=task.gpu)
        for text in notes:
            self.note(text)

    @property
    def state(self) -> SlotState:
        return self._state

    @property
    def fraction(self) -> float:
        """The task's progress now. `state.fraction` is that at the last checkpoint."""
        return self._fraction

    def elapsed(self) -> float:
        """Return the task's running time, without suspensions."""
        return self._earlier.seconds + self._control.running_time() - self._started

    def note(self, text: str) -> None:
        """Add a line to the summary, once."""
        if text[:_LONGEST_NOTE] not in self._state.notes:
            self._change(notes=(*self._state.notes, text[:_LONGEST_NOTE])[-_MOST_NOTES:])

    def note_repairs(self, paths: list[str]) -> None:
        if paths:
            self.note(f"repaired {len(paths)} of the environment's files, such as {paths[0]}")

    def save(self) -> None:
        """Write the state file if possible. Without it the next launch only repeats a little."""
        self._change(
            cpu=self._cpu(),
            checkpoint_cpu=self._status.checkpoint_cpu,
            seconds=self.elapsed(),
            suspended_seconds=self._earlier.suspended_seconds + self._control.suspended_seconds(),
        )
        with contextlib.suppress(OSError):
            self._state.save(self._task.slot / layout.STATE)

    # The milestones. Each is saved at once.

    def passed_disk_bound(self) -> None:
        self._change(within_disk_bound=True)
        self.save()

    def fetched_inputs(self) -> None:
        self._change(inputs_ready=True, must_start_afresh=False)
        self.save()

    def prepared(self, seconds: float) -> None:
        self._change(setup_seconds=self._state.setup_seconds + seconds)
        self.save()

    def checkpointed(self, seconds: float) -> None:
        """Record a durable checkpoint, which took that long to write."""
        self._change(
            checkpoints=self._state.checkpoints + 1,
            checkpoint_seconds=self._state.checkpoint_seconds + seconds,
        )
        is_steady = self.elapsed() - self._state.last_fault > _STEADY_SECONDS
        if is_steady and self._fraction == self._state.fraction:
            self._change(history=self._state.history.forgiven())
        self._secure_progress()

    def finished_step(self) -> None:
        self._change(steps_done=self._state.steps_done + 1)
        self.reached(0)
        self._secure_progress()

    def faulted(self, history: History) -> None:
        self._change(history=history, last_fault=self.elapsed())
        self.save()

    def delivered(self) -> None:
        self._change(delivered=True)
        self.save()

    # What is seen of the running app.

    def reached(self, fraction_of_step: float) -> None:
        weights = [step.weight for step in self._task.steps]
        done = self._state.steps_done
        current = weights[done] if done < len(weights) else 0
        self._fraction = (sum(weights[:done]) + current * fraction_of_step) / (sum(weights) or 1)
        self._change(history=self._state.history.having_reached(self._fraction))
        self._report_progress()

    def reached_in_later_loop(self, position: float) -> None:
        """Count this as getting further, though the first loop may have used up the bar."""
        self._change(history=self._state.history.having_reached(position))

    def count_death(self, death: str) -> None:
        """Record that this death has ended an attempt."""
        history = self._state.history
        self._change(history=replace(history, deaths=(*history.deaths, death)))

    def accept_death(self, death: str) -> None:
        """Record that this death comes when nothing disturbs the script."""
        if death not in self._state.history.own_deaths:
            self._change(history=self._state.history.having_accepted(death))
            self.note(f"{death} in each attempt, so that is taken as the script's own way")

    def order_fresh_start(self) -> bool:
        """Have the next attempt begin with none of the script's files, unless it would resume."""
        if self._state.checkpoints:
            return False
        self.order_fresh_set_up()
        return True

    def order_fresh_set_up(self) -> None:
        """Have the script's folders laid out anew. Its checkpoints stay, to fill them again."""
        self._change(must_start_afresh=True, inputs_ready=False)
        self.save()

    def report_done(self) -> None:
        self._report(self._status._replace(fraction=1.0))

    def count_cpu(self, trees: Iterable[ProcessTree]) -> None:
        """Add the CPU time that these trees have used since they were last counted."""
        for tree in trees:
            used = tree.cpu_seconds - self._counted.get(tree, 0)
            self._counted[tree] = tree.cpu_seconds
            self._report(self._status._replace(cpu=self._status.cpu + used))

    def observe(self, members: list[Member]) -> None:
        """Take a sample of the app's processes into the peaks, and do what else is due."""
        memory = sum(member.memory for member in members)
        self._report(self._status._replace(memory=memory))
        self._change(
            peak_memory=max(self._state.peak_memory, memory),
            peak_processes=max(self._state.peak_processes, len(members)),
            peak_slot=max(self._state.peak_slot, self._slot_meter.size_if_due() or 0),
        )
        self.curves.send_if_due(self.elapsed())
        if 0 < self._task.arguments.trickle_seconds <= self.elapsed() - self._last_trickle_up:
            self._last_trickle_up = self.elapsed()
            self._client.trickle_up("cpu_time", f"<cpu_time>{self._last_trickle_up:f}</cpu_time>")

    def measure_slot(self) -> int:
        size = files.size(self._task.slot)
        self._change(peak_slot=max(self._state.peak_slot, size))
        return size

    def _secure_progress(self) -> None:
        """Tell the client that the work so far is durable, so that it may quit us at no loss."""
        is_catching_up = self._fraction < self._state.fraction and self._state.history.furthest > 1
        if not is_catching_up:  # an earlier loop, on the way to a later one's checkpoint
            self._change(fraction=self._fraction)
        changed = max(self._cpu(), self._status.checkpoint_cpu + 0.001)
        self._report(self._status._replace(checkpoint_cpu=changed))
        self.save()

    def _report_progress(self) -> None:
        fraction = max(self._status.fraction, min(self._fraction, _ALMOST_DONE))
        self._report(self._status._replace(fraction=fraction))

    def _report(self, status: Status) -> None:
        self._status = status
        self._client.report(status)

    def _cpu(self) -> float:
        return self._status.cpu + time.process_time()

    def _change(self, **fields: Any) -> None:
        # Each look at the app comes here, and mostly finds nothing new.
        if any(getattr(self._state, name) != value for name, value in fields.items()):
            self._state = replace(self._state, **fields)


def _recall(task: Task) -> SlotState:
    """Load this task's state. If the slot holds another task's, clear out what that one left."""
    found = state.load(task.slot / layout.STATE)
    if found and found.task == task.init.result_name:
        return found
    if found:
        for leftover in (*layout.SCRIPT_FILES, layout.CHECKPOINTS, layout.HOME, layout.LOG):
            files.remove(task.slot / leftover)
    return SlotState(task.init.result_name)


def _device(gpu: int | None) -> str:
    return "the CPU" if gpu is None else f"GPU {gpu}"
