"""Messages and progress for the person at the terminal. They go to stderr; results go to stdout."""

import contextlib
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from typing import TypeVar

from rich.console import Console

messages = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)

Update = Callable[[float, float], None]

T = TypeVar("T")

_SECONDS_BETWEEN_LINES = 10
_is_in_background = ContextVar("is_in_background", default=False)


def warn(text: str) -> None:
    messages.print(f"warning: {text}", style="yellow")


def working(label: str) -> contextlib.AbstractContextManager[Update]:
    """Show that some work is under way. The context gives a function `update(done, total)`."""
    if _is_in_background.get():
        return contextlib.nullcontext(lambda done, total: None)
    return _progress_bar(label) if messages.is_terminal else _progress_lines(label)


@contextlib.contextmanager
def meanwhile(work: Callable[[], T]) -> Iterator[Future[T]]:
    """Do some work on another thread during the block. Only the block's progress is shown."""
    with ThreadPoolExecutor(1, initializer=_is_in_background.set, initargs=(True,)) as pool:
        yield pool.submit(work)


@contextlib.contextmanager
def _progress_bar(label: str) -> Iterator[Update]:
    # Slow to load, and a command that finds its work in the cache shows no bar.
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    with Progress(*columns, TimeElapsedColumn(), console=messages) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
        if bar.tasks[0].total is None:
            bar.update(task, completed=1, total=1)


@contextlib.contextmanager
def _progress_lines(label: str) -> Iterator[Update]:
    messages.print(f"{label} ...")
    last = time.monotonic()

    def update(done: float, total: float) -> None:
        nonlocal last
        if total and time.monotonic() - last > _SECONDS_BETWEEN_LINES:
            last = time.monotonic()
            messages.print(f"{label} ... {done / total:.0%}")

    yield update
