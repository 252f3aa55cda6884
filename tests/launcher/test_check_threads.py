"""The count of busy threads does not depend on how the kernel shares out the cores."""

import os
import subprocess
import sys
import time

import psutil
import pytest

from boincwrap_tools.check.meter import Meter

SPIN = "while True: pass"
DOZE = "while True: time.sleep(0.005)"
SAMPLES = 25


@pytest.fixture
def start():
    """Starts a loop at a niceness. All of them compete for one core."""
    core, started = min(os.sched_getaffinity(0)), []

    def run(loop, niceness=0):
        script = (
            f"import os, time; os.sched_setaffinity(0, [{core}]); os.nice({niceness})\n"
            f"print(flush=True)\n{loop}"
        )
        process = psutil.Popen([sys.executable, "-S", "-c", script], stdout=subprocess.PIPE)
        started.append(process)
        process.stdout.readline()
        return process

    yield run
    for process in started:
        process.kill()
        process.communicate()


def busy_threads(processes):
    meter = Meter()
    meter.sample(processes, in_loop=False, held=False)
    for _ in range(SAMPLES):
        time.sleep(0.12)
        meter.sample(processes, in_loop=True, held=False)
    return meter.busy_threads()


def test_threads_that_get_less_of_a_core_than_they_want_count_in_full(start):
    """Together the four get about as much as the fifth."""
    starved = [start(SPIN, niceness=6) for _ in range(4)]
    assert 3.5 < busy_threads([*starved, start(SPIN)]) <= 5


def test_threads_with_little_to_do_do_not_count_while_they_queue(start):
    dozing = [start(DOZE, niceness=10) for _ in range(8)]
    assert 1.5 < busy_threads([*dozing, start(SPIN), start(SPIN)]) < 2.75
