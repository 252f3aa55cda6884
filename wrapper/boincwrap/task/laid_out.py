"""The copies and links that the client lays out in a slot.

The client does not sync them, and never replaces one that exists. So after a power cut soon after a
task's first start they may be empty, cut short or zeroed for good.
"""

import contextlib
import stat
import threading
from collections.abc import Iterator

from boincwrap import files
from boincwrap.client import links
from boincwrap.formats import layout
from boincwrap.host import host
from boincwrap.task.context import Task

_SETUP_COMPLETE = "boinc_setup_complete"  # while it exists, a newer client lays out nothing
_START_SECONDS = 1


@contextlib.contextmanager
def syncing(task: Task) -> Iterator[None]:
    """Make them durable while the block runs, so that the script's start does not wait for it."""
    has_ended = threading.Event()

    def sync(paths: Iterator[str]) -> None:
        for path in paths:
            if has_ended.is_set():
                return
            with contextlib.suppress(OSError):
                host.sync_tree(task.slot, [path])

    def sync_all() -> None:
        sync(_work_units_files(task))
        if host.RESTORES_APP_FILES:  # so these can wait, and not compete with the script's start
            has_ended.wait(_START_SECONDS)
        sync(_app_files(task))

    thread = threading.Thread(target=sync_all, daemon=True)
    with contextlib.suppress(RuntimeError):  # at the process limit, leave it to the kernel
        thread.start()
    try:
        yield
    finally:
        has_ended.set()
        if thread.is_alive():
            thread.join()


def remove_lost_links(task: Task) -> bool:
    """Remove the work unit's links if they are damaged, and tell whether they were.

    Only the client knows where they led. It makes the missing ones at the next launch. Call this
    only before any output is delivered.
    """
    if task.work == task.slot:
        return False  # the programs of a job.xml may have written anything here
    lost = [name for name in _link_names(task) if links.is_damaged(task.slot / name)]
    # An input that the client has copied may be empty by right, but an output's link never is.
    outputs = {each.name for each in task.job.outputs} - {each.name for each in task.job.inputs}
    if outputs.isdisjoint(lost):
        return False
    for name in (_SETUP_COMPLETE, *lost):
        files.remove(task.slot / name)
    return True


def _link_names(task: Task) -> list[str]:
    return [each.name for each in task.job.inputs] + [each.name for each in task.job.outputs]


def _work_units_files(task: Task) -> Iterator[str]:
    for name in (*_link_names(task), str(layout.JOB), layout.STOCK_JOB):
        if (task.slot / name).is_file():
            yield name


def _app_files(task: Task) -> Iterator[str]:
    for folder in (layout.LAYERS, layout.RUNTIME):
        for path, found in files.walk(task.slot / folder):
            if stat.S_ISREG(found.st_mode):
                yield path
