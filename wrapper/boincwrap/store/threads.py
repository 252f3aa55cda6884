"""Does jobs side by side, at the task's pace."""

import contextlib
import threading
from collections.abc import Callable, Iterable

from boincwrap.files import Pace


def share_out(jobs: Iterable[Callable[[], None]], threads: int, pace: Pace) -> None:
    """Start the jobs in their order, on this thread and others. Raise the first error of any."""
    waiting = list(jobs)[::-1]
    errors: list[BaseException] = []
    taking = threading.Lock()

    def run() -> None:
        try:
            while not errors:
                pace()
                with taking:
                    if not waiting:
                        return
                    job = waiting.pop()
                job()
        except BaseException as error:
            errors.append(error)

    helpers = []
    with contextlib.suppress(RuntimeError):  # at the process limit, fewer threads will do
        for _ in range(min(threads, len(waiting)) - 1):
            helper = threading.Thread(target=run)
            helper.start()
            helpers.append(helper)
    run()
    for helper in helpers:
        helper.join()
    if errors:
        raise errors[0]
