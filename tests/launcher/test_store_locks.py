"""Tasks that share a store while one is suspended or stopped, or the disk has no locks."""

import errno
import signal

import pytest

from support import scripts
from support.tasks import wait_for

# Counts the task's unpackings of the environment, and holds each while the gate is shut.
GATED = """
import os
from boincwrap.store import unpack
write = unpack._write
def wait_and_write(piece, reader, tree, writeback):
    if "bwstore" in tree.root:
        with open("frames", "a") as frames:
            print(piece.layer.name, piece.position, file=frames)
        while os.path.exists("gate"):
            time.sleep(0.01)
    write(piece, reader, tree, writeback)
unpack._write = wait_and_write
"""

# Makes the unpacking last, as it does for a real environment that gets little of the CPU.
ENDLESS = """
unpack_all = unpack.unpack
def unpack_slowly(sources, folder, prefix, threads, pace, linker):
    unpack_all(sources, folder, prefix, threads, pace, linker)
    while not os.path.exists("unthrottled"):
        pace()
        time.sleep(0.01)
unpack.unpack = unpack_slowly
"""

NO_LOCKS = """
import fcntl
def refuse(*arguments):
    open("refused", "a").write("x")
    raise OSError({}, "no locks here")
fcntl.lockf = refuse
"""


@pytest.fixture
def new_task(workshop, tmp_path):
    return lambda: workshop.task(scripts.QUICK, project=tmp_path / "project")


def unpacking(task, rig="", **settings):
    (task.folder / "gate").touch()
    task.start(rig=GATED + rig, **settings).until((task.folder / "frames").exists)
    return task


def pass_seconds(task, seconds):
    """Wait on the launcher's own clock, by its reports: it sends at most one a second."""
    for _ in range(seconds):
        count = len(task.statuses)
        task.until(lambda count=count: len(task.statuses) > count)


def test_a_long_suspension_costs_no_work_if_nobody_waits(new_task):
    task = unpacking(new_task(), haste=20)
    task.tell("suspend")
    (task.folder / "gate").unlink()
    pass_seconds(task, 20)
    task.tell("resume")
    assert task.wait().kind == "success"
    frames = (task.folder / "frames").read_text().splitlines()
    assert len(frames) == len(set(frames))


def test_many_short_suspensions_do_not_keep_another_task_waiting(new_task):
    holder = unpacking(new_task(), rig=ENDLESS, haste=10)
    waiter = new_task().start()
    (holder.folder / "gate").unlink()

    def throttle():
        holder.tell("suspend")
        pass_seconds(holder, 5)
        holder.tell("resume")

    assert wait_for(waiter.poll, meanwhile=throttle).kind == "success"
    (holder.folder / "unthrottled").touch()
    assert holder.wait().kind == "success"


def test_a_task_that_waits_for_a_frozen_one_is_postponed(new_task):
    holder = unpacking(new_task())
    holder.launch.process.send_signal(signal.SIGSTOP)
    waiter = new_task()
    ending = waiter.start(haste=1000).wait(30)
    assert (ending.kind, waiter.summary.blame) == ("postponed", "host")
    assert "another task" in ending.reason
    holder.launch.process.send_signal(signal.SIGCONT)
    (holder.folder / "gate").unlink()
    assert holder.wait().kind == "success"
    assert waiter.succeed() == "done"


@pytest.mark.parametrize("name", ["ENOLCK", "ENOSYS", "EOPNOTSUPP", "EINVAL"])
def test_without_locks_tasks_still_take_turns(new_task, name):
    rig = NO_LOCKS.format(getattr(errno, name))
    first = unpacking(new_task(), rig)
    second = new_task().start(rig=GATED + rig)
    refused = second.folder / "refused"
    second.until(lambda: refused.exists() and refused.stat().st_size > 10)
    (first.folder / "gate").unlink()
    assert (first.wait().kind, second.wait().kind) == ("success", "success")
    assert not (second.folder / "frames").exists()


def test_without_locks_a_killed_holder_is_not_waited_for(new_task):
    rig = NO_LOCKS.format(errno.ENOLCK)
    task = unpacking(new_task(), rig)
    task.launch.kill()
    task.wait()
    assert task.succeed(rig=rig) == "done"
    assert not list(task.slot.project.glob("bwstore/*.lock"))
