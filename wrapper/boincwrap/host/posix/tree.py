"""A command and all its descendants, held by a guardian."""

import contextlib
import functools
import os
import signal
import sys
import threading
from collections.abc import Iterator

from boinctask import _shm
from boincwrap.host.interface import Command, Member, OnExit, ProcessTree
from boincwrap.host.memory import Meter
from boincwrap.host.posix import guardian, guardians, pipes, proc
from boincwrap.host.posix.pinning import Pinning

_TRACKER_SECONDS = 5
_SAMPLES_PER_REVIEW = 10

_pinning_for = functools.cache(Pinning)  # one for all of the task's trees


def start(command: Command, output: int, on_exit: OnExit) -> ProcessTree:
    return _Tree(command, output, on_exit)


class _Tree:
    def __init__(self, command: Command, output: int, on_exit: OnExit) -> None:
        self.cpu_seconds = 0.0
        self._stop_signal = signal.SIGTSTP if command.use_tstp else signal.SIGSTOP
        self._tracker_seconds = 0 if command.has_bootstrap else _TRACKER_SECONDS
        self._record = str(command.shm_record or "")
        self._pinning = _pinning_for(command.cores or sys.maxsize)
        self._meter = Meter(proc.proportional_sizes)
        self._members: dict[int, float] = {}  # when each started, by pid; parents come first
        self._outsiders = proc.pids()
        self._stopped: list[tuple[int, float]] = []
        self._newest_pid = b""  # as of the last sample
        self._samples = 0
        self._has_ended = False
        if self._record:
            _shm.begin(self._record)
        self._guardian = guardians.take(output)
        self._listener = threading.Thread(target=self._listen, args=[on_exit], daemon=True)
        self._pinning.join(self._pids)
        try:
            self.pid = self._start(command, output)
            self._listener.start()
        except BaseException:
            self.end()
            raise

    def _start(self, command: Command, output: int) -> int:
        variables = command.variables
        if command.has_bootstrap:
            variables = variables | {_shm.RECORD_VARIABLE: self._record}
        program = command.words, variables, str(command.directory)
        redirections = command.stdin, command.stdout, command.stderr
        return self._guardian.start(
            self._tracker_seconds,
            self._record,
            pipes.pipe_address(output),
            (*program, command.priority, self._pinning.cores, *redirections),
        )

    def _listen(self, on_exit: OnExit) -> None:
        app_ended = False
        for line in self._guardian.reports:
            pid, status = map(int, line.split())
            app_ended |= pid == self.pid
            on_exit(pid, status)
        if not app_ended:
            on_exit(self.pid, -signal.SIGKILL)  # by the guardian, or by the guardian's death

    def sample(self) -> list[Member]:
        newest, self._newest_pid = self._newest_pid, proc.newest_pid()
        if not newest or newest != self._newest_pid:
            self._discover()
        # Parents come first, so a child that is collected meanwhile is not counted twice.
        own = proc.process(self._guardian.pid)
        found = {pid: each for pid in self._members if (each := self._member(pid))}
        used = sum(each.cpu_seconds for each in (own, *found.values()) if each)
        self.cpu_seconds = max(self.cpu_seconds, used)
        self._members = {pid: each.started for pid, each in found.items()}
        shares = self._meter.shares({pid: proc.usage(pid) for pid in _with_own_memory(found)})
        self._samples += 1
        if self._samples % _SAMPLES_PER_REVIEW == 0:
            self._pinning.review()
            self._tidy_record()
        return [
            Member(
                pid, "" if each.status is None else proc.name(pid), shares.get(pid, 0), each.status
            )
            for pid, each in found.items()
        ]

    def wants_cpu(self) -> bool:
        return any(map(proc.wants_cpu, self._members))

    def suspend(self) -> None:
        while True:  # until none has been forked behind our back
            self._discover()
            running = [each for each in self._members.items() if each not in self._stopped]
            if not running:
                break
            for pid, started in running:
                _send(pid, started, self._stop_signal)
            self._stopped += running
        self._pinning.leave(self._pids)
        self._tidy_record()

    def resume(self) -> None:
        if not self._has_ended:
            self._pinning.join(self._pids)
        while self._stopped:
            _send(*self._stopped.pop(), signal.SIGCONT)

    def terminate_main(self) -> None:
        self._discover()
        if self.pid in self._members:
            _send(self.pid, self._members[self.pid], signal.SIGTERM)

    def request_stacks(self) -> Iterator[int]:
        for pid, started in list(self._members.items()):
            yield pid
            _send(pid, started, signal.SIGURG)  # boinctask's bootstrap answers; others ignore it

    def end(self) -> None:
        if self._has_ended:
            return
        self._has_ended = True
        self._pinning.leave(self._pids)
        before = _collected_cpu()
        status = self._guardian.dismiss()
        if status is None:
            return  # one is stuck in a driver; the guardian stays with it
        if status:  # the guardian was killed, and its work falls to us
            others = frozenset(guardians.Guardian.living)
            guardian.end_descendants(self._tracker_seconds, spared=others)
            _shm.clear(self._record)
        self.cpu_seconds = max(self.cpu_seconds, _collected_cpu() - before)
        if self._listener.is_alive():
            self._listener.join()
        self._guardian.reports.close()

    def _pids(self) -> list[int]:
        return [pid for pid in self._members if self._member(pid)]

    def _member(self, pid: int) -> proc.Process | None:
        """Look at a member, unless it has gone. Its pid may be another process's by now."""
        found = proc.process(pid)
        return found if found and found.started == self._members[pid] else None

    def _tidy_record(self) -> None:
        if self._record:
            _shm.tidy(self._record, self._members)

    def _discover(self) -> None:
        """Update the members. It looks only at new pids, as reading all of /proc is too slow."""
        pids = proc.pids()
        self._outsiders &= pids
        self._members = {pid: each for pid, each in self._members.items() if pid in pids}
        for pid in sorted(pids - self._outsiders - self._members.keys() - {self._guardian.pid}):
            self._place(pid)

    def _place(self, pid: int) -> None:
        """Enter a new process as a member or as an outsider, after its parent."""
        found = proc.process(pid)
        if not found:
            return
        parent = found.parent
        ours = parent == self._guardian.pid
        if parent and not ours and parent not in self._members and parent not in self._outsiders:
            self._place(parent)
        if ours or parent in self._members:
            self._members[pid] = found.started
            if self._record:
                _shm.mark(self._record, pid, found.start_time)
        elif not parent or parent in self._outsiders:
            self._outsiders.add(pid)


def _with_own_memory(processes: dict[int, proc.Process]) -> Iterator[int]:
    """Leave out the dead, and a child that is still in its parent's memory after a vfork."""
    for pid, each in processes.items():
        parent = processes.get(each.parent)
        if each.status is None and not (parent and parent.sizes == each.sizes):
            yield pid


def _send(pid: int, started: float, number: int) -> None:
    """Signal a process, unless its pid has been reused."""
    if (found := proc.process(pid)) and found.started == started:
        with contextlib.suppress(OSError):
            os.kill(pid, number)


def _collected_cpu() -> float:
    times = os.times()
    return times.children_user + times.children_system
