"""A script that waits in many ways at once, and says which were in time: `waits.py LIMIT [NAME]...`

Each waits for work that ends a moment after the file `go` appears, so a time-out that has run out
in a suspension always comes first. The file `waiting` appears once all the waits have begun.
"""

import asyncio
import json
import multiprocessing
import queue
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from multiprocessing import Process
from pathlib import Path
from threading import Thread

WORK = """
import os, pathlib, time
time.sleep(0.1)
pathlib.Path(f"began-{os.urandom(8).hex()}").touch()
while not os.path.exists("go"):
    time.sleep(0.05)
time.sleep(0.2)
"""
RAN_OUT = "Empty", "Full", "TimeoutError", "TimeoutExpired", "BrokenBarrierError"
COMMAND = [sys.executable, "-S", "-c", WORK]


def work(then=bool, *args):
    exec(WORK)
    then(*args)
    return True


def begin(kind, *then):
    worker = kind(target=work, args=then)
    worker.start()
    return worker


def getting(kind, items, limit):
    begin(kind, items.put, True)
    return items.get(True, limit)


def putting(kind, items, limit):
    items.put(0)
    begin(kind, items.get)
    return items.put(1, timeout=limit) is None


def awaiting(kind, event, limit):
    begin(kind, event.set)
    return event.wait(timeout=limit)


def joining(kind, limit):
    worker = begin(kind)
    worker.join(limit)
    return not worker.is_alive()


def semaphore(limit):
    held = threading.Semaphore(0)
    begin(Thread, held.release)
    return held.acquire(timeout=limit)


def barrier(limit):
    meeting = threading.Barrier(2)
    begin(Thread, lambda: meeting.broken or meeting.wait())
    return meeting.wait(limit) in (0, 1)


def completed(limit):
    return all(as_completed([ThreadPoolExecutor().submit(work)], limit))


def pipe(limit):
    ours, theirs = multiprocessing.Pipe()
    begin(Process, theirs.send, 1)
    return ours.poll(limit)


def pool(limit):
    with multiprocessing.Pool(1) as workers:
        return workers.apply_async(work).get(limit)


def executor_map(limit):
    jobs = [work, lambda: time.sleep(0.1) is None]
    return all(ThreadPoolExecutor(1).map(lambda job: job(), jobs, timeout=limit))


def event_loop(limit):
    loop = asyncio.new_event_loop()
    return loop.run_until_complete(asyncio.wait_for(loop.run_in_executor(None, work), limit))


WAITS = {
    "Queue.get": lambda limit: getting(Thread, queue.Queue(), limit),
    "Queue.put": lambda limit: putting(Thread, queue.Queue(1), limit),
    "Event": lambda limit: awaiting(Thread, threading.Event(), limit),
    "Semaphore": semaphore,
    "Barrier": barrier,
    "Thread.join": lambda limit: joining(Thread, limit),
    "Process.join": lambda limit: joining(Process, limit),
    "multiprocessing.Queue.get": lambda limit: getting(Process, multiprocessing.Queue(), limit),
    "multiprocessing.Queue.put": lambda limit: putting(Process, multiprocessing.Queue(1), limit),
    "JoinableQueue.put": lambda limit: putting(Process, multiprocessing.JoinableQueue(1), limit),
    "multiprocessing.Event": lambda limit: awaiting(Process, multiprocessing.Event(), limit),
    "Pipe": pipe,
    "Pool": pool,
    "Future.result": lambda limit: ThreadPoolExecutor().submit(work).result(limit),
    "Future.exception": lambda limit: ThreadPoolExecutor().submit(work).exception(limit) is None,
    "Executor.map": executor_map,
    "as_completed": completed,
    "run": lambda limit: subprocess.run(COMMAND, timeout=limit).returncode == 0,
    "check_output": lambda limit: subprocess.check_output(COMMAND, timeout=limit) == b"",
    "asyncio": event_loop,
}


def try_wait(name, limit, answers):
    try:
        is_in_time = WAITS[name](limit)
    except Exception as error:
        if type(error).__name__ not in RAN_OUT:
            raise
        is_in_time = False
    answers.put((name, is_in_time))


def main(limit, *names):
    names, answers = names or WAITS, multiprocessing.SimpleQueue()
    for name in names:
        Process(target=try_wait, args=[name, float(limit), answers]).start()
    while len(list(Path().glob("began-*"))) < len(names):
        time.sleep(0.02)
    Path("waiting").touch()
    Path("out").write_text(json.dumps(dict(answers.get() for _ in names)))
    Path("go").touch()  # for the work that nobody waits for any more


if __name__ == "__main__":
    main(*sys.argv[1:])
