"""Saving, quitting and resuming."""

import signal
import time

import psutil
import pytest

from boincwrap.formats import layout
from support import scripts

CHECKPOINTS = "boincwrap/checkpoints"

# In its steps 1 and 2, the first time, a script waits for a quit.
TWO_QUITS = """
import pathlib, time
from boinctask import _task, _wire

def pause(step):
    if step in (1, 2) and not (mark := pathlib.Path.home() / f"paused at {step}").exists():
        mark.touch()
        while not _task.board[_wire.STOP]:
            time.sleep(0.01)
"""

OWN_CHECKPOINTS = """
import os, signal, sys, time
stop = []
signal.signal(signal.SIGTERM, lambda *_: stop.append(1))
start = int(open("state").read()) if os.path.exists("state") else 0
for step in range(start, 80):
    time.sleep(0.05)
    print((step + 1) / 80, file=open("progress", "a"))
    if stop or step % 20 == 19:
        open("state", "w").write(str(step + 1))
        os.utime("state", (0, 0))
    if stop:
        open("out", "w").write("cut short")
        sys.exit(int(sys.argv[1]))
open("out", "w").write(str(start))
"""


@pytest.mark.parametrize("how", ["quit", "suspended", "sigterm"])
def test_a_quit_repeats_no_step(workshop, how):
    task = workshop.task(scripts.COUNTER).start()
    task.until("steps")
    if how == "suspended":
        task.launch.send("suspend")
        task.until(lambda: task.app_processes()[0].status() == psutil.STATUS_STOPPED)
    if how == "sigterm":
        task.launch.process.terminate()
    else:
        task.launch.send("quit")
    assert task.wait(5).code == 0
    assert task.launch.status.checkpoint_cpu > 0
    assert scripts.counted(task.succeed()) == (scripts.expected_total(), list(range(40)))


@pytest.mark.parametrize("has_file_open", [False, True])
def test_a_quit_waits_for_pythons_own_exit_only_if_a_file_is_open(workshop, has_file_open):
    task = workshop.task(f"""
        import atexit, os, pathlib, time, boinctask
        class Slow:
            def __del__(self, sleep=time.sleep, mark=os.mkdir, home=os.environ["HOME"]):
                sleep(self.seconds)
                mark(home + "/torn down")
        slow = Slow()
        slow.seconds = 0.2 if {has_file_open} else 3  # of the 5 that the slow clock gives it
        slow.file = {has_file_open} and open("scratch", "w")
        atexit.register((pathlib.Path.home() / "handled").touch)
        for step in boinctask.steps(10**6):
            open("started", "w").close()
            time.sleep(0.01)
    """).start(haste=0.2)
    task.until("started")
    assert task.stop().code == 0
    assert (task.folder / layout.HOME / "handled").exists()
    assert (task.folder / layout.HOME / "torn down").exists() == has_file_open


def test_sigterm_to_the_script_alone_saves_and_restarts(workshop):
    task = workshop.task(scripts.COUNTER).start()
    task.until("steps")
    task.app_processes()[0].send_signal(signal.SIGTERM)
    assert task.wait().kind == "success"
    assert scripts.counted(task.output())[1] == list(range(40))


def test_workers_live_until_the_script_has_saved(workshop):
    task = workshop.task("""
        import multiprocessing, time, boinctask
        with multiprocessing.Pool(1) as pool:
            asked = boinctask.State(lambda: time.sleep(0.5) or pool.apply(abs, [-7]), print)
            for step in boinctask.steps(30, asked=asked):
                with multiprocessing.Pool(1):  # its workers must still die of SIGTERM
                    open("started", "w").close()
                time.sleep(0.03)
        open("out", "w").close()
    """)
    task.start().until("started")
    task.stop()
    task.succeed()
    assert "| 7\n" in task.stderr


def test_a_script_that_does_not_answer_is_ended_and_its_checkpoint_stands(workshop):
    script = scripts.FIRST + scripts.COUNTER.replace(
        "time.sleep(0.05)",
        "time.sleep(0.05)\n    if first and step == 20: open('stuck', 'w'); time.sleep(600)",
    )
    task = workshop.task(script, run={"quit_seconds": 1}).start(checkpoint_period=0.1)
    task.until("stuck")
    task.stop()
    assert "did not stop in time" in task.summary.notes[0]
    total, steps = scripts.counted(task.succeed())
    assert total == scripts.expected_total()
    assert steps.count(0) == 1
    assert steps.count(20) == 2


@pytest.mark.parametrize(("save_seconds", "steps_apart"), [(0, 10), (390, 20)])
def test_it_saves_at_the_period_unless_saving_is_slow(workshop, save_seconds, steps_apart):
    # The script moves its own clock, by so much that real time does not count.
    # A save of 390 s is 2% of the time only after 19,110 s of work.
    script = """
        import sys, time, boinctask

        def save():
            saved_after.append(done)
            skipped.append(float(sys.argv[1]))

        done, saved_after, skipped = 0, [], []
        time.monotonic = lambda real=time.monotonic: real() + sum(skipped)
        for _ in boinctask.steps(65, state=boinctask.State(save, print)):
            skipped.append(1000)
            done += 1
        with open("out", "w") as out:
            print(*saved_after, file=out)
    """
    task = workshop.task(script, args=[str(save_seconds)])
    trial, *saved_after = map(int, task.succeed(checkpoint_period=9500).split())
    assert trial == 1  # it shows early whether the state can be saved, and is no checkpoint
    # `done` is not part of the state, so the last save comes before the last step.
    assert saved_after == [*range(10, 65, steps_apart), 64]
    assert task.summary.checkpoints == len(saved_after)


def test_a_finished_loop_resumes_with_its_state_and_no_steps(workshop):
    script = scripts.FIRST + scripts.COUNTER.replace(
        'open("out"', 'if first: os.abort()\nopen("out"'
    )
    output = workshop.task(script, args=["5"]).succeed()
    assert scripts.counted(output) == (scripts.expected_total(5), list(range(5)))


@pytest.mark.parametrize(
    ("damaged", "note"),
    [(["newest"], "resumed from the older one"), (["newest", "older"], "started afresh")],
)
def test_a_damaged_checkpoint_falls_back_and_the_summary_says_so(workshop, damaged, note):
    task = workshop.task(TWO_QUITS + scripts.COUNTER.replace("time.sleep(0.05)", "pause(step)"))
    for step in (1, 2):
        task.start().until((task.folder / layout.HOME / f"paused at {step}").exists)
        task.stop()
    for name in damaged:
        (task.folder / CHECKPOINTS / name).write_bytes(b"")
    total, steps = scripts.counted(task.succeed())
    assert total == scripts.expected_total()
    assert steps.count(0) == len(damaged)
    assert note in task.summary.notes[0]


def test_state_that_cannot_be_saved_is_named_at_the_first_step(workshop):
    task = workshop.task("""
        import boinctask
        for step in boinctask.steps(1000, fine=[], held={"stream": (n for n in [1])}):
            print("step", step)
    """)
    found = task.run()
    assert found.exit_code == 221
    assert "held['stream']" in found.detail
    assert "cannot be saved" in found.detail
    assert "step 1" not in task.stderr


def test_elapsed_time_adds_up_over_launches_without_suspensions(workshop):
    task = workshop.task("""
        import time, boinctask
        for step in boinctask.steps(20):
            open("started", "w").close()
            time.sleep(0.1)
        open("out", "w").write(str(boinctask.elapsed()))
    """)
    started = time.monotonic()
    task.start().until("started")
    task.launch.send("suspend")
    task.idle(3)
    task.launch.send("resume")
    task.idle(0.5)
    task.stop()
    assert 1.8 < float(task.succeed()) < time.monotonic() - started - 2.7
    assert 2.7 < task.summary.suspended_seconds < 3.5


@pytest.mark.parametrize("code", ["0", "3"])
def test_a_plain_script_reports_through_files_and_any_exit_after_sigterm_is_a_quit(workshop, code):
    run = {"progress_file": "progress", "checkpoint_file": "state"}
    task = workshop.task(OWN_CHECKPOINTS, args=[code], run=run).start()
    task.until(lambda: task.launch.status.checkpoint_cpu)
    assert 0.2 < task.launch.status.fraction < 1
    assert task.stop().code == 0
    assert not task.slot.outputs()
    assert int(task.succeed()) >= 20


def test_progress_above_one_is_noted(workshop):
    task = workshop.task(f"import boinctask\nboinctask.progress(71, 70)\n{scripts.QUICK}")
    assert "outside 0..1" in task.run().notes[0]


def test_a_change_of_gpu_is_noted(workshop):
    task = workshop.task(scripts.COUNTER).start(gpu_type="NVIDIA", gpu_device_num=0)
    task.until("steps")
    task.stop()
    task.succeed(gpu_type="NVIDIA", gpu_device_num=1)
    assert task.summary.notes == ("the task moved from GPU 0 to GPU 1",)
