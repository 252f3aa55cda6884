"""Runs one step once: feeds events to the machine, and carries out the actions that it returns.

The loop has one wait. It lasts a second at most, and a message from the client cuts it short.
"""

import contextlib
import gc
import time
from collections.abc import Callable

from boinctask import _wire
from boincwrap.client.control import Stop
from boincwrap.formats.job import Step
from boincwrap.host import Command, ProcessTree, host
from boincwrap.supervise import conclusion, machine, stacks
from boincwrap.supervise.ending import Ending, Reason
from boincwrap.supervise.inbox import Inbox
from boincwrap.supervise.machine import Action, Do, Event, Phase, Plain
from boincwrap.supervise.observer import Observer
from boincwrap.supervise.progress import Progress
from boincwrap.supervise.setting import Setting
from boincwrap.task.failure import FreshStart

_LOOK_SECONDS = 1.0
_FIRST_LOOK_SECONDS = 0.25
_EAGER_LOOK_SECONDS = 0.02  # the main process has just exited, and its helpers soon will
_EXPLAIN_WAIT_SECONDS = 10
WAITING_REMARK = (
    "boincwrap: the script has returned; waiting for the threads or processes that it left"
)


def run(step: Step, command_for: Callable[[Step, str], Command], setting: Setting) -> None:
    """Return if the step has succeeded. Otherwise raise as `conclusion.conclude` does."""
    task = setting.task
    with (
        contextlib.closing(Progress(step, task.work, task.slot)) as progress,
        contextlib.closing(Inbox()) as inbox,
    ):
        _update_board(progress, setting)
        command = command_for(step, inbox.address)
        with setting.log.pipe(command.stderr) as pipe:
            tree = host.start(command, pipe, lambda *exit: inbox.post(_wire.Collected(*exit)))
            attempt = _Attempt(step, setting, progress, inbox, tree)
            ending = attempt.see_through()
        _update_ledger(progress, setting)
        if progress.board[_wire.FRESH_SET_UP]:
            setting.ledger.order_fresh_set_up()
            raise Stop if setting.control.stop else FreshStart
    conclusion.conclude(ending, attempt.observer, setting, tree.pid)


class _Attempt:
    def __init__(
        self, step: Step, setting: Setting, progress: Progress, inbox: Inbox, tree: ProcessTree
    ) -> None:
        self.observer = Observer(setting, progress, tree)
        self._setting = setting
        self._control = setting.control
        self._progress = progress
        self._inbox = inbox
        self._tree = tree
        limits = setting.task.job.limits
        self._terms = machine.Terms(
            limits.stall_seconds, limits.quit_seconds, step.time_limit, setting.has_bootstrap
        )
        self._now = machine.Situation()
        # These three are on the clock that stands still in a suspension.
        self._phase_began = self._control.running_time()
        self._next_look = self._phase_began + _FIRST_LOOK_SECONDS
        self._deadline = float("inf")
        self._dump: stacks.StackDump | None = None
        self._ending: Ending | None = None
        self._has_explained_wait = False
        self._awaits_safe_point = False

    def see_through(self) -> Ending:
        try:
            self._control.notify(self._inbox.wake)
            for daemon in self._setting.daemons:
                daemon.resume()  # the last step may have ended in a suspension
            self._send(Plain.STARTED)
            _shrink()
            while self._ending is None:
                self._send(self._next_event())
        finally:
            if self._now.phase not in (Phase.ENDING, Phase.OVER):  # the launcher itself has failed
                self._inbox.lift_limit()
                self._tree.end()
        return self._ending

    def _next_event(self) -> Event | None:
        """Find the most urgent event, or wait a little for one. No flood can delay a stop."""
        now = self._control.running_time()
        if wish := self._clients_wish():
            return wish
        if now >= self._deadline:
            self._deadline = float("inf")
            return Plain.TIME_UP
        if self._dump and not self._now.is_suspended and self._dump.advance():
            return Plain.STACKS_DUMPED
        if now >= self._next_look and not self._now.is_suspended:
            return self._look(now)
        report = self._inbox.receive(self._timeout(now))
        return None if report is None else self._hear(report)

    def _clients_wish(self) -> Event | None:
        if self._control.stop == "aborted":
            return Plain.ABORT
        if self._control.stop:
            return None if self._now.ending.was_asked_to_stop else Plain.QUIT
        if self._control.suspended != self._now.is_suspended:
            return Plain.RESUME if self._now.is_suspended else Plain.SUSPEND
        return None

    def _timeout(self, now: float) -> float:
        if self._now.is_suspended:
            return _LOOK_SECONDS
        if self._dump:
            return stacks.POLL_SECONDS
        return self._control.clock.real_seconds(min(self._next_look, self._deadline) - now)

    def _hear(self, report: _wire.Event) -> Event | None:
        event = self.observer.hear(report, self._now.phase)
        if _wire.awaits_answer(report) and event != machine.Spoiled(end_now=True):
            self._progress.board[_wire.ANSWERS] += 1
        return event

    def _look(self, now: float) -> Event | None:
        phase, in_phase = self._now.phase, now - self._phase_began
        interval = _LOOK_SECONDS
        if phase is Phase.LINGERING:
            interval = min(_EAGER_LOOK_SECONDS + in_phase / 4, _LOOK_SECONDS)
        self._next_look = now + interval
        is_waiting = phase in machine.WINDING_DOWN and in_phase > _EXPLAIN_WAIT_SECONDS
        if is_waiting and not self._has_explained_wait:
            self._has_explained_wait = True
            self._setting.log.remark(WAITING_REMARK)
        _update_board(self._progress, self._setting)
        _update_ledger(self._progress, self._setting)
        if self._awaits_safe_point and self._now.ending.reason is not Reason.IDLE:  # not yet saved
            self._ask_to_stop()
        return self.observer.look(phase)

    def _ask_to_stop(self) -> None:
        """Leave it to the script's loop. If none is running, or it is left, send a signal."""
        self._progress.board[_wire.STOP] = 1
        self._awaits_safe_point = bool(self._progress.board[_wire.LISTENING])
        if not self._awaits_safe_point:
            self._tree.terminate_main()

    def _send(self, event: Event | None) -> None:
        if event is None:
            return
        before = self._now.phase
        self._now, actions = machine.advance(self._now, event, self._terms)
        if self._now.phase is not before:
            self._phase_began = self._control.running_time()
            if self._now.phase is Phase.LINGERING:
                self._next_look = self._phase_began
        for action in actions:
            self._carry_out(action)

    def _carry_out(self, action: Action) -> None:
        trees = [self._tree, *self._setting.daemons]
        match action:
            case Do.SUSPEND:
                for tree in trees:
                    tree.suspend()
            case Do.RESUME:
                self.observer.paused_at = self._control.running_time()
                _update_board(self._progress, self._setting)
                for tree in trees:
                    tree.resume()
            case Do.ASK_TO_STOP:
                self._ask_to_stop()
            case Do.TERMINATE:
                self._tree.terminate_main()
            case Do.DUMP_STACKS:
                self._dump = stacks.StackDump(self._tree, self.observer.witness)
            case Do.END_TREE:
                self._end_tree()
            case machine.Allow(seconds):
                self._deadline = min(self._deadline, self._control.running_time() + seconds)
            case machine.Conclude(ending):
                self._ending = ending

    def _end_tree(self) -> None:
        self._inbox.lift_limit()
        self._tree.end()
        for report in self._inbox.close():
            self._send(self.observer.hear(report, Phase.ENDING))
        ending = self._now.ending
        # A script that we killed while it saved may have left half of its own checkpoint file.
        was_cut_short = ending.was_asked_to_stop and ending.status is None
        self._send(self.observer.last_look(may_have_checkpointed=not was_cut_short))


def _shrink() -> None:
    """Give back the memory that the preparation took. Now the script need not wait for that."""
    gc.collect()  # which also empties the free lists that pin the layer indexes' memory
    host.return_freed_memory()


def _update_ledger(progress: Progress, setting: Setting) -> None:
    if (position := progress.board[_wire.POSITION]) > 1:
        setting.ledger.reached_in_later_loop(position)


def _update_board(progress: Progress, setting: Setting) -> None:
    control = setting.control
    progress.board[_wire.PERIOD] = control.checkpoint_period
    progress.board[_wire.SUSPENDED] = control.clock.real_seconds(control.suspended_seconds())
    progress.board[_wire.CLOCK_OFFSET] = setting.ledger.elapsed() - time.monotonic()
