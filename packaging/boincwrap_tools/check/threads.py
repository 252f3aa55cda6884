"""Looks at a script's threads, and works out how many of them want a core at once."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import psutil

from boincwrap_tools import platforms


class Thread(NamedTuple):
    """One look at a thread. The figures are totals since its start."""

    number: int
    state: str
    cpu_seconds: float = 0
    sleeps: int = 0  # how often it has given up its core
    preemptions: int = 0  # how often its core has been taken from it


def look_at(processes: Sequence[psutil.Process]) -> Iterator[Thread]:
    """Yield the threads of these processes. Only Linux tells enough: elsewhere all seem asleep."""
    for process in processes:
        if not platforms.ON_LINUX:
            yield Thread(process.pid, psutil.STATUS_SLEEPING)
            continue
        with contextlib.suppress(psutil.Error, OSError):
            for thread in process.threads():
                task = psutil.Process(thread.id)
                switches = task.num_ctx_switches()
                cpu_seconds = thread.user_time + thread.system_time
                yield Thread(
                    thread.id, task.status(), cpu_seconds, switches.voluntary, switches.involuntary
                )


@dataclass
class _History:
    since_sleep: Thread  # the first look at it after it last slept
    cpu_seconds: float = 0
    tireless_looks: int = 0  # at which it had lost its core since then, and had not slept again


class Demand:
    """Adds up looks at the threads.

    Those that are ready to run give an upper limit, since on a busy machine a thread with little
    to do also queues for a core. So a thread counts only for its work, as a share of the busiest
    thread's. But the kernel may give one of several equally eager threads a core to itself. So a
    thread also counts for as long as it is *tireless*: it is preempted, and never sleeps.
    """

    def __init__(self) -> None:
        self._looks = 0
        self._ready = 0  # summed over the looks
        self._histories: dict[int, _History] = {}

    def add(self, threads: Sequence[Thread], spent: Mapping[int, float]) -> None:
        """Add a look. `spent` has each thread's CPU seconds since the look before."""
        self._looks += 1
        self._ready += sum(thread.state == psutil.STATUS_RUNNING for thread in threads)
        for thread in threads:
            history = self._histories.setdefault(thread.number, _History(thread))
            history.cpu_seconds += spent[thread.number]
            if thread.sleeps != history.since_sleep.sleeps:
                history.since_sleep = thread
            elif thread.preemptions > history.since_sleep.preemptions:
                history.tireless_looks += 1

    def busy_threads(self) -> float:
        """Return how many threads wanted a core at once, on average."""
        histories = self._histories.values()
        busiest = max((each.cpu_seconds for each in histories), default=0)
        if not busiest:
            return 0
        eager = sum(
            max(each.cpu_seconds / busiest, each.tireless_looks / self._looks) for each in histories
        )
        return min(self._ready / self._looks, eager)
