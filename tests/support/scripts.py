"""Scripts that several tests run."""

import math
import random

# Logs each step that it runs, and ends with a result that depends on all of them. The log that it
# reports is in its home, which is not rolled back.
COUNTER = """
import math, pathlib, random, sys, time, boinctask
random.seed(1)
values = []
for step in boinctask.steps(int(sys.argv[1]) if sys.argv[1:] else 40, values=values):
    for folder in (pathlib.Path.home(), pathlib.Path()):
        with open(folder / "steps", "a") as log:
            print(step, file=log)
    values.append(random.random())
    time.sleep(0.05)
open("out", "w").write(f"{math.fsum(values)}|{(pathlib.Path.home() / 'steps').read_text()}")
"""

SLEEPER = """
import time
open("started", "w").close()
time.sleep(600)
"""

# Searching for cycles is over a third of what importing torch and exiting cost.
NO_COLLECTOR = "import atexit, gc; gc.disable(); atexit.register(gc.freeze)\n"

QUICK = 'open("out", "w").write("done")'

# True in a task's first attempt only.
FIRST = """
import os
first = not os.path.exists("tried")
open("tried", "w").close()
"""


def counted(output):
    """COUNTER's result, and the steps that it ran."""
    total, steps = output.split("|")
    return float(total), [int(step) for step in steps.split()]


def expected_total(steps=40):
    generator = random.Random(1)
    return math.fsum(generator.random() for _ in range(steps))
