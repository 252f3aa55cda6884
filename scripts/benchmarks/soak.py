"""Many short tasks, each under up to three seeded faults that it should survive."""

import collections
import contextlib
import os
import random
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil

from boincwrap import files
from boincwrap_tools import cache
from support.system import Tmpfs
from support.tasks import Workshop, processes_in

AT_ONCE = 4
STEPS = 60
SCRIPT = f"""
import multiprocessing, random, sys, time, boinctask

def serve(pipe):
    while True:
        pipe.send(pipe.recv() * 2)

random.seed(sys.argv[1])
ours, theirs = multiprocessing.Pipe()
multiprocessing.Process(target=serve, args=[theirs], daemon=True).start()
theirs.close()
values = []
for step in boinctask.steps({STEPS}, values=values, ballast=bytearray(1 << 20)):
    ours.send(random.random())
    values.append(ours.recv())
    time.sleep(0.04)
import fractions  # late, so that it can have gone missing meanwhile
open("out", "w").write(str(values))
"""
KEPT_IN_SLOT = {
    "boinc_finish_called",
    "boinc_mmap_file",
    "boincwrap",
    "init_data.xml",
    "stderr.txt",
}
KEPT_OF_OURS = {"claims", "job.json", "layers", "python", "run.json", "script.log", "state.json"}


def signal_process(task, index, number):
    with contextlib.suppress(IndexError, psutil.Error):
        task.app_processes()[index].send_signal(number)
        return True
    return False


def throttle(task, disk):
    for message in ("suspend", "resume") * 2:
        task.launch.send(message)
        time.sleep(0.3)
        task.poll()


def damage_checkpoint(task, disk):
    task.stop()
    with contextlib.suppress(FileNotFoundError):
        os.truncate(task.folder / "boincwrap/checkpoints/newest", 1000)


def fill_disk(task, disk):
    disk.fill()
    time.sleep(1)
    disk.free()


def delete_library(task, disk):
    for path in task.slot.project.glob("bwstore/*/lib/python3*/fractions.py"):
        path.unlink(missing_ok=True)


FAULTS = {
    "quit": lambda task, _: task.launch.send("quit"),
    "throttling": throttle,
    "launcher killed": lambda task, _: task.launch.process.kill(),
    "launcher terminated": lambda task, _: task.launch.process.terminate(),
    "script killed": lambda task, _: signal_process(task, 0, signal.SIGKILL),
    "script segfaults": lambda task, _: signal_process(task, 0, signal.SIGSEGV),
    "worker killed": lambda task, _: signal_process(task, 1, signal.SIGKILL),
    "worker hangs": lambda task, _: signal_process(task, 1, signal.SIGSTOP),
    "checkpoint damaged": damage_checkpoint,
    "disk full": fill_disk,
    "library deleted": delete_library,
}


def see_through(task, disk, generator, struck):
    """As a client would, but without waiting out postponements. Returns the last ending."""
    faults = generator.choices(list(FAULTS), k=generator.randint(1, 3))
    moment = time.monotonic() + generator.uniform(0, 2)
    while True:
        task.start(checkpoint_period=0.2)
        while (ending := task.poll()) is None:
            if faults and time.monotonic() > moment:
                name = faults.pop()
                struck[name] += FAULTS[name](task, disk) is not False
                moment = time.monotonic() + generator.uniform(0.2, 2)
            time.sleep(0.02)
        if ending.kind in ("success", "failure"):
            return ending


def soak(folder, number, seed, struck):
    """Returns what went wrong with one task, if anything."""
    name = f"{seed}-{number}"
    disk = Tmpfs(folder / name, 100, 10_000)
    try:
        workshop = Workshop(folder, folder / "project")
        task = workshop.task_of(folder / "app0", slot=disk.path / "slot", args=[name])
        ending = see_through(task, disk, random.Random(name), struck)
        expected = random.Random(name)
        if ending.kind != "success" or task.output() != str(
            [expected.random() * 2 for _ in range(STEPS)]
        ):
            return f"task {name} was lost:\n{task.stderr}"
        struck["(restarts)"] += task.summary.restarts
        struck["(postponements)"] += task.summary.postponements
        stray = set(os.listdir(task.folder)) - KEPT_IN_SLOT - task.slot.record.files.keys()
        stray |= set(os.listdir(task.folder / "boincwrap")) - KEPT_OF_OURS
        stray |= set(processes_in(disk.path, patience=1))
        files.remove(task.folder)
        return f"task {name} left {stray}" if stray else None
    finally:
        disk.unmount()


def main(count=200, seed=0):
    struck, started = collections.Counter(), time.monotonic()
    with cache.scratch() as folder:
        Workshop(folder, folder / "project").task(SCRIPT, run={"stall_seconds": 4})
        with ThreadPoolExecutor(AT_ONCE) as pool:
            problems = [
                *filter(None, pool.map(lambda n: soak(folder, n, seed, struck), range(count)))
            ]
        leftovers = [*folder.glob("project/*.partial"), *folder.glob("project/bwstore/*.*")]
        problems += [
            f"{path} was left" for path in leftovers if path.suffix not in (".json", ".seal")
        ]
    print(*problems, sep="\n")
    print(", ".join(f"{name} {times}" for name, times in sorted(struck.items())))
    print(f"{count} tasks in {time.monotonic() - started:.0f} s; {len(problems)} problems")
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
