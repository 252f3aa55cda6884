"""Measures a running script in ways that other work on this machine does not bend."""

import statistics
import time
from collections.abc import Sequence

import numpy as np
import psutil

from boincwrap_tools.check import threads

_WAITING_FOR_THE_MACHINE = {psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP, psutil.STATUS_STOPPED}


class Meter:
    """Keeps the script's *own time*: about what a clock would show on an idle machine.

    That is the CPU time of its busiest thread, plus the time in which all of its threads sleep.
    """

    def __init__(self) -> None:
        self._times = [time.monotonic()]
        self._own_times = [0.0]
        self._cpu: dict[int, float] = {}  # by thread, at the last sample
        self._demand = threads.Demand()
        self._was_asleep = False

    @property
    def own_time(self) -> float:
        return self._own_times[-1]

    def own_time_at(self, moment: float) -> float:
        """Convert a time on the monotonic clock."""
        return float(np.interp(moment, self._times, self._own_times))

    def sample(self, processes: Sequence[psutil.Process], *, in_loop: bool, held: bool) -> None:
        now, found = time.monotonic(), list(threads.look_at(processes))
        totals = {thread.number: thread.cpu_seconds for thread in found}
        spent = {number: max(cpu - self._cpu.get(number, 0), 0) for number, cpu in totals.items()}
        self._cpu |= totals
        states = [thread.state for thread in found]
        is_asleep = bool(found) and not held and _WAITING_FOR_THE_MACHINE.isdisjoint(states)
        # Each sample speaks for half of the time since the last, and half of that until the next.
        slept = (now - self._times[-1]) * statistics.fmean((self._was_asleep, is_asleep))
        passed = max(spent.values(), default=0) + slept
        self._was_asleep = is_asleep
        self._times.append(now)
        self._own_times.append(self.own_time + passed)
        if in_loop and found and not held:
            self._demand.add(found, spent)

    def busy_threads(self) -> float:
        """Return how many threads wanted a core at once in the script's loop, on average."""
        return self._demand.busy_threads()
