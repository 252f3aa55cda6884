"""A time-out that the script catches must not run out because the task was suspended."""

import json
from pathlib import Path

from support import waits

LIMIT = 10


def suspended_task(workshop, seconds):
    task = workshop.task(Path(waits.__file__).read_text(), args=[str(LIMIT)]).start()
    task.until("waiting")
    task.tell("suspend")
    task.idle(seconds)
    return task


def answers_after_resuming(task):
    task.launch.send("resume")
    assert task.wait().kind == "success", task.stderr
    assert task.summary.restarts == 0
    return json.loads(task.output())


def test_no_wait_counts_a_suspension(workshop):
    task = suspended_task(workshop, LIMIT)
    (task.work / "go").touch()
    assert answers_after_resuming(task) == dict.fromkeys(waits.WAITS, True)


def test_a_time_out_still_runs_out_after_a_suspension(workshop):
    task = suspended_task(workshop, 0.3)
    assert answers_after_resuming(task) == dict.fromkeys(waits.WAITS, False)
