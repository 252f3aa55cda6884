"""A command and all its descendants, held by a Job Object from its first instruction."""

import contextlib
import functools
import os
import subprocess
import threading
import time
from collections.abc import Iterator, Mapping
from typing import IO

import psutil

from boinctask._wire import DUMP_EVENT, TERMINATE_EVENT
from boincwrap.host.interface import Command, Member, OnExit, ProcessTree
from boincwrap.host.memory import Meter, Usage
from boincwrap.host.windows import api, scheduler

_CREATE_SUSPENDED = 4
_EVENT_MODIFY_STATE = 2
_PRIORITIES = (
    subprocess.IDLE_PRIORITY_CLASS,
    subprocess.BELOW_NORMAL_PRIORITY_CLASS,
    subprocess.NORMAL_PRIORITY_CLASS,
    subprocess.ABOVE_NORMAL_PRIORITY_CLASS,
    subprocess.HIGH_PRIORITY_CLASS,
)
_PATIENCE_SECONDS = 10
_POLL_SECONDS = 0.02
_SCHEDULER_SECONDS = 5  # for so long its answer stands, as asking is slow


def standing_by() -> contextlib.AbstractContextManager[None]:
    """Do nothing, since a Job Object takes no time to make."""
    return contextlib.nullcontext()


def start(command: Command, output: int, on_exit: OnExit) -> ProcessTree:
    return _Tree(command, output, on_exit)


class _Tree:
    def __init__(self, command: Command, output: int, on_exit: OnExit) -> None:
        self.cpu_seconds = 0.0
        self._stopped: dict[int, psutil.Process] = {}
        self._job = api.JobObject()
        self._meter = Meter(_measure_shares)
        self._wants_cpu = False
        self._ask_scheduler_at = 0.0
        with contextlib.ExitStack() as files:

            def appending(path: str) -> IO[bytes] | int:
                return files.enter_context(open(path, "ab")) if path else output

            self._main = subprocess.Popen(
                command.words,
                env=command.variables,
                cwd=command.directory,
                stdin=files.enter_context(open(command.stdin or os.devnull, "rb")),
                stdout=appending(command.stdout),
                stderr=appending(command.stderr),
                creationflags=_CREATE_SUSPENDED | subprocess.CREATE_NO_WINDOW,
            )
        self.pid = self._main.pid
        if command.cores and (capped := _capped_job(command.cores)):
            with contextlib.suppress(OSError):
                capped.add(self.pid)  # first, so that the tree's own job nests inside it
        self._job.add(self.pid)
        process = psutil.Process(self.pid)
        if command.priority is not None:
            process.nice(_PRIORITIES[min(command.priority, len(_PRIORITIES) - 1)])
        process.resume()
        self._waiter = threading.Thread(
            target=lambda: on_exit(self.pid, self._main.wait()), daemon=True
        )
        self._waiter.start()

    def sample(self) -> list[Member]:
        self.cpu_seconds = self._job.cpu_seconds()
        usages = {}
        for pid in self._job.pids():
            with contextlib.suppress(psutil.Error):
                found = psutil.Process(pid).memory_info()
                usages[pid] = Usage(found.rss, min(found.private, found.rss))
        return [Member(pid, "", share) for pid, share in self._meter.shares(usages).items()]

    def wants_cpu(self) -> bool:
        if time.monotonic() >= self._ask_scheduler_at:
            self._ask_scheduler_at = time.monotonic() + _SCHEDULER_SECONDS
            try:
                pids = set(self._job.pids())
                threads = (each for each in scheduler.threads() if each.pid in pids)
                self._wants_cpu = any(each.wants_cpu for each in threads)
            except OSError:
                self._wants_cpu = True  # killing a healthy task is the worse error
        return self._wants_cpu

    def suspend(self) -> None:
        """Suspend each process exactly once, because suspensions nest."""
        tried = set(self._stopped)
        while running := set(self._job.pids()) - tried:
            tried |= running
            for pid in running:
                with contextlib.suppress(psutil.Error):
                    process = psutil.Process(pid)
                    process.suspend()
                    self._stopped[pid] = process

    def resume(self) -> None:
        while self._stopped:
            with contextlib.suppress(psutil.Error):
                self._stopped.popitem()[1].resume()

    def terminate_main(self) -> None:
        if not _set_event(TERMINATE_EVENT, self.pid):
            self._main.terminate()

    def request_stacks(self) -> Iterator[int]:
        for pid in self._job.pids():
            yield pid
            _set_event(DUMP_EVENT, pid)

    def end(self) -> None:
        """Kill the job and wait, because a dying process still holds its files open."""
        self._job.terminate()
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while self._job.pids() and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        self._waiter.join(_PATIENCE_SECONDS)
        self.cpu_seconds = self._job.cpu_seconds()
        self._job.close()


@functools.cache
def _capped_job(cores: int) -> api.JobObject | None:
    """Make the job that holds all of a task's trees to that many cores, if Windows will."""
    present = os.cpu_count() or 1
    if cores >= present:
        return None
    try:
        job = api.JobObject()
        job.cap(cores / present)
    except OSError:
        return None  # as under a remote desktop's fair-share scheduling
    return job


def _measure_shares(usages: Mapping[int, Usage]) -> dict[int, int]:
    """Give each process its unshared pages, and count the largest set of shared ones once.

    Windows has no PSS. Workers mostly share the same libraries and buffers, so this comes near it.
    """
    shares = {pid: _unshared(pid) or usage.private for pid, usage in usages.items()}
    sharer = max(usages, key=lambda pid: usages[pid].resident - shares[pid])
    return shares | {sharer: usages[sharer].resident}


def _unshared(pid: int) -> int:
    try:
        return psutil.Process(pid).memory_full_info().uss
    except (psutil.Error, OSError, RuntimeError):
        return 0


def _set_event(name: str, pid: int) -> bool:
    """Signal a process's bootstrap. Return False if it has none."""
    try:
        event = api.OpenEvent(_EVENT_MODIFY_STATE, False, name.format(pid=pid))
    except OSError:
        return False
    api.SetEvent(event)
    api.CloseHandle(event)
    return True
