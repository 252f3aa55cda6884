"""What the client gives the launcher is odd or damaged, or the link to the client breaks."""

import time

import pytest

from boincwrap.formats import layout
from support import scripts

DAY = 86400
CRASHES_ONCE = scripts.FIRST + "if first: os.abort()\n" + scripts.QUICK

# Saves after each step, and goes on only once the file `go` is there.
WAITS = """
import os, time, boinctask
steps = []
checkpoint = boinctask.Checkpoint({"steps": steps})
while not os.path.exists("go"):
    steps.append(1)
    checkpoint.step(1, 2)
    open("started", "w").close()
    time.sleep(0.02)
open("out", "w").write(f"resumed: {checkpoint.resumed}")
"""

BREAKS_THE_THREAD = """
import os
from boincwrap.client.connection import Connection
has_gone = Connection._client_has_gone
def look_or_break(self, silent_ticks):
    if os.path.exists("boincwrap/work/started"):
        raise KeyError("in the thread")
    return has_gone(self, silent_ticks)
Connection._client_has_gone = look_or_break
"""

FAILS_TO_READ = """
import errno, os
left = [{times}]
def fail(event, arguments):
    if event == "open" and str(arguments[0]).endswith("{name}") and left[0]:
        left[0] -= 1
        raise OSError(errno.EIO, os.strerror(errno.EIO))
sys.addaudithook(fail)
"""
ALWAYS = -1


def stopped_after_a_checkpoint(workshop, **options):
    task = workshop.task(WAITS, **options).start()
    task.until("started")
    task.stop()
    (task.work / "go").touch()
    return task


@pytest.mark.parametrize(("days_left", "outcome"), [(7, "success"), (-1, "failure")])
def test_only_the_real_deadline_forbids_a_restart(workshop, days_left, outcome):
    found = workshop.task(CRASHES_ONCE).run(
        haste=10,
        computation_deadline=time.time() + (days_left - 10) * DAY,
        global_preferences="<work_buf_min_days>10.000000</work_buf_min_days>",
    )
    assert found.outcome == outcome


@pytest.mark.parametrize("size", [0, 100])
def test_a_cut_init_data_postpones_the_task_and_keeps_its_work(workshop, size):
    task = stopped_after_a_checkpoint(workshop)
    told = task.slot.record.checkpoint_cpu_time
    in_slot = set((task.folder / layout.SLOT_STORE).iterdir())
    cut = ["sh", "-c", f'truncate -s {size} init_data.xml && exec "$@"', "sh"]
    assert task.start(through=cut, haste=20).wait().kind == "postponed"
    assert (task.summary.cause, task.summary.blame) == ("host-incompatible", "host")
    assert task.slot.record.checkpoint_cpu_time == told
    assert set((task.folder / layout.SLOT_STORE).iterdir()) == in_slot
    assert task.succeed() == "resumed: True"


def test_an_error_in_the_clients_thread_is_a_wrapper_error_after_a_save(workshop):
    task = workshop.task(WAITS)
    found = task.run(rig=BREAKS_THE_THREAD)
    assert (found.cause, found.blame, found.checkpoints) == ("wrapper-error", "wrapper", 1)
    assert "in the thread" in found.detail
    (task.work / "go").touch()
    assert task.succeed() == "resumed: True"


@pytest.mark.parametrize("name", ["state.json", ".seal", "init_data.xml", "/out"])
def test_one_failed_read_costs_nothing(workshop, tmp_path, name):
    task = stopped_after_a_checkpoint(workshop, project=tmp_path / "project")
    seals = {path: path.stat().st_mtime_ns for path in tmp_path.glob("project/bwstore/*.seal")}
    rig = FAILS_TO_READ.format(name=name, times=1)
    assert task.succeed(rig=rig) == "resumed: True"
    assert (task.summary.launches, task.summary.retries) == (2, {})
    assert {path: path.stat().st_mtime_ns for path in seals} == seals


@pytest.mark.parametrize("name", ["state.json", ".seal"])
def test_a_read_that_keeps_failing_names_the_host_and_deletes_nothing(workshop, tmp_path, name):
    options = {"project": tmp_path / "project", "run": {"max_restarts": 0}}
    task = stopped_after_a_checkpoint(workshop, **options)
    seals = {path: path.stat().st_mtime_ns for path in tmp_path.glob("project/bwstore/*.seal")}
    found = task.run(rig=FAILS_TO_READ.format(name=name, times=ALWAYS))
    assert (found.outcome, found.cause, found.blame) == ("postponed", "host-incompatible", "host")
    assert task.succeed() == "resumed: True"
    assert task.summary.checkpoints == 1
    assert {path: path.stat().st_mtime_ns for path in seals} == seals
