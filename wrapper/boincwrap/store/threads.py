"""Does jobs side by side, at the task's pace."""

import collections
import contextlib
import threading
from collections.abc import Callable, Iterable

from boincwrap.files import Pace

_Job = Callable[[], None]


def share_out(jobs: Iterable[_Job], threads: int, pace: Pace) -> None:
    """Do the jobs: this thread from the last, and others from the first. Raise the first error.

    Threads that all need the interpreter hold each other up. So list last the jobs that need it
    most, and they run beside those that need it least.
    """
    waiting = collections.deque(jobs)
    errors: list[BaseException] = []
    taking = threading.Lock()

    def run(take: Callable[[], _Job]) -> None:
        try:
            while not errors:
                pace()
                with taking:
                    if not waiting:
                        return
                    job = take()
                job()
        except BaseException as error:
            errors.append(error)

    helpers = []
    with contextlib.suppress(RuntimeError):  # at the process limit, fewer threads will do
        for _ in range(min(threads, len(waiting)) - 1):
            helper = threading.Thread(target=run, args=[waiting.popleft])
            helper.start()
            helpers.append(helper)
    run(waiting.pop)
    for helper in helpers:
        helper.join()
    if errors:
        raise errors[0]
