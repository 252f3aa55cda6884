"""Decides whether a script has hung. Killing a healthy task is the worse error.

It counts only time in which the script could have worked: the caller leaves out suspension, a gap
between two looks counts for little, and a script that waits for a core is charged what it got.
"""

from dataclasses import dataclass

_LONGEST_GAP = 3  # seconds; more means that the system slept, or that we were starved ourselves
_IDLE_SHARE = 0.01  # of a core: what polling loops use while they wait
_CLOCK_GRAIN = 0.03


@dataclass(frozen=True)
class Look:
    """Counters at one moment. Only their changes matter."""

    time: float
    cpu: float = 0
    wants_cpu: bool = False
    output: int = 0
    reports: object = None  # None for a script that does not report progress
    files: object = None  # None until a thread has died of an exception


class Watchdog:
    def __init__(self, time: float) -> None:
        self.quiet_seconds = 0.0
        self.last_life = time
        self._last = Look(time)
        self._cpu_at_life = 0.0

    def observe(self, look: Look) -> None:
        last, self._last = self._last, look
        if self._shows_life(last, look):
            self.quiet_seconds, self.last_life, self._cpu_at_life = 0.0, look.time, look.cpu
            return
        gap = min(max(look.time - last.time, 0), _LONGEST_GAP)
        self.quiet_seconds += min(gap, look.cpu - last.cpu) if look.wants_cpu else gap

    def _shows_life(self, last: Look, look: Look) -> bool:
        if look.reports is not None or last.reports is not None:
            return look.reports != last.reports
        if look.output != last.output:
            return True
        if look.files is not None:
            return look.files != last.files  # the survivors may spin, waiting for the dead thread
        return look.cpu - self._cpu_at_life > _CLOCK_GRAIN + _IDLE_SHARE * self.quiet_seconds
