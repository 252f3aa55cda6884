"""The launcher's side of the client's protocol."""

import fcntl
import os
import signal
import subprocess
import time

import psutil
import pytest

from boincwrap.client import init_data
from support import scripts
from support.tasks import processes_in

TREE = """
import os, signal, subprocess, sys, time
busy = "import signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN)\\n"
busy += "while True: sum(range(10**5)); time.sleep(0.02)"
subprocess.Popen([sys.executable, "-c", busy], start_new_session=True)
subprocess.Popen(["sleep", "600"]).send_signal(signal.SIGSTOP) if "stopped" in sys.argv else None
if os.fork() == 0:  # a daemon: its own session, and no parent
    os.setsid()
    if os.fork() == 0:
        time.sleep(600)
    os._exit(0)
time.sleep(0.3)
open("started", "w").close()
while not os.path.exists("finish"):
    print("alive")
    time.sleep(0.02)
open("out", "w").close()
sys.exit(open("finish").read() or None)
"""


# What TREE leaves behind is waited for that long, or four times that while it computes.
IMPATIENT = {"max_restarts": 0, "stall_seconds": 3}


def test_success_leaves_the_finish_file_and_no_work(workshop):
    task = workshop.task(scripts.QUICK)
    assert task.succeed() == "done"
    assert (task.folder / "boinc_finish_called").read_text() == "0\n"
    left = {"job.json", "layers", "python", "run.json", "state.json", "claims"}
    assert set(os.listdir(task.folder / "boincwrap")) == left
    assert not (task.folder / "boinc_lockfile").exists()
    assert task.statuses[-1].fraction == 1


def test_a_relaunch_after_success_finishes_again_without_running(workshop):
    task = workshop.task("import time; open('out', 'w').write(str(time.time()))")
    assert task.succeed() == task.succeed()


def test_an_old_finish_file_does_not_turn_a_quit_into_success(workshop):
    task = workshop.task(scripts.SLEEPER)
    (task.folder / "boinc_finish_called").write_text("0\n")
    task.start().until("started")
    assert task.stop().code == 0
    assert not (task.folder / "boinc_finish_called").exists()


def test_progress_never_goes_back_or_reaches_one_before_delivery(workshop):
    task = workshop.task("""
        import time, boinctask
        for done in (5, 2, 10):
            boinctask.progress(done, 10)
            time.sleep(2.2)
        open("out", "w").close()
    """)
    task.succeed()
    fractions = [status.fraction for status in task.statuses]
    assert fractions == sorted(fractions)
    assert set(fractions) == {0, 0.5, 0.999, 1}


def test_cpu_time_counts_short_lived_children_over_all_launches(workshop):
    task = workshop.task("""
        import subprocess, sys, boinctask
        burn = "import time\\nwhile time.process_time() < 0.2: pass"
        for step in boinctask.steps(10):
            subprocess.run([sys.executable, "-c", burn])
            open(f"step{step}", "w").close()
        open("out", "w").close()
    """)
    task.start().until("step4")
    task.stop()
    first = task.statuses[-1]
    assert first.cpu >= first.checkpoint_cpu >= 1.0
    task.succeed()
    assert 2.0 <= task.statuses[-1].cpu < 4.5
    assert all(s.cpu >= first.cpu for s in task.statuses[task.statuses.index(first) :] if s.cpu)


def test_cpu_time_does_not_fall_back_to_the_checkpoints_as_the_next_launch_starts(workshop):
    task = workshop.task("""
        import os, time
        if not os.path.exists("../ran"):
            open("../ran", "w").close()
            while time.process_time() < 0.6: pass
            time.sleep(60)
        open("out", "w").close()
    """)
    task.start(haste=5).until(lambda: task.launch.status.cpu >= 0.6)
    task.stop()
    last, task.statuses = task.statuses[-1], []
    assert last.checkpoint_cpu == 0
    task.succeed()
    assert min(status.cpu for status in task.statuses if status.cpu) >= last.cpu


def test_a_checkpoints_cpu_time_includes_the_step_before_it(workshop):
    task = workshop.task("""
        import time, boinctask
        for step in boinctask.steps(1000):
            open("started", "w").close()
            while time.process_time() < 0.9:
                pass
            time.sleep(0.1)
    """)
    task.start().until("started")
    task.stop()
    assert task.statuses[-1].checkpoint_cpu >= 0.85  # the kernel counts in hundredths


def test_suspend_stops_every_process_and_throttling_loses_nothing(workshop):
    task = workshop.task(TREE, run=IMPATIENT).start(haste=4)
    task.until("started")

    def states():
        return {p.status() for p in task.app_processes()} - {psutil.STATUS_ZOMBIE}

    for _ in range(3):
        task.launch.send("suspend")
        task.until(lambda: states() == {psutil.STATUS_STOPPED}, 2)
        task.launch.send("resume")
        task.until(lambda: psutil.STATUS_STOPPED not in states(), 2)
    assert len(task.app_processes()) >= 3
    (task.work / "finish").touch()
    assert task.wait().kind == "success"


@pytest.mark.parametrize(
    "way", ["success", "failure", "quit", "abort", "sigterm", "sigkill", "script", "guardian"]
)
def test_no_process_outlives_its_task(workshop, way):
    bystander = subprocess.Popen(["sleep", "60"])
    task = workshop.task(TREE, args=["stopped"], run=IMPATIENT).start(haste=4)
    task.until("started")
    script = next(p for p in task.app_processes() if "stopped" in p.cmdline() and p.children())
    assert len(processes_in(task.folder)) >= 6
    (task.folder / "message").write_text("no")
    {
        "success": (task.work / "finish").touch,
        "failure": lambda: (task.folder / "message").rename(task.work / "finish"),
        "quit": lambda: task.launch.send("quit"),
        "abort": lambda: task.launch.send("abort"),
        "sigterm": task.launch.process.terminate,
        "sigkill": task.launch.process.kill,
        "script": script.kill,
        "guardian": script.parent().kill,
    }[way]()
    code = task.wait().code
    assert not processes_in(task.folder, patience=5 if way == "sigkill" else 0)
    codes = {"failure": 195, "abort": 194, "sigkill": -9, "script": 212, "guardian": 212}
    assert code == codes.get(way, 0)
    assert bystander.poll() is None
    bystander.kill()


def test_a_dead_client_is_a_quit_that_saves(workshop):
    client = subprocess.Popen(["sleep", "60"])
    task = workshop.task(scripts.COUNTER, args=["100"]).start(client_pid=client.pid)
    task.until("steps")
    client.kill()
    assert task.wait(5).code == 0
    assert task.summary.outcome == "quit"
    assert scripts.counted(task.succeed())[1] == list(range(100))


def test_without_a_client_pid_only_a_long_silence_is_death(workshop):
    task = workshop.task(scripts.SLEEPER).start(client_pid=0, haste=10)
    task.until("started")
    task.poll()
    silent_since = time.monotonic()
    assert task.launch.process.wait(60) == 0
    assert 10 * (time.monotonic() - silent_since) > 29


def test_it_waits_for_the_lock_and_answers_meanwhile(workshop):
    task = workshop.task(scripts.QUICK)
    with open(task.folder / "boinc_lockfile", "w") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        task.start().tell("resume")
        task.idle(1)
        assert not task.work.exists()
        assert not task.launch.status.cpu  # the holder may still be adding to the task's record
    assert task.wait().kind == "success"


def test_a_lock_that_stays_is_a_temporary_exit(workshop):
    task = workshop.task(scripts.QUICK)
    with open(task.folder / "boinc_lockfile", "w") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        ending = task.start(haste=50).wait()
    assert (ending.kind, ending.delay) == ("postponed", 600)


def test_a_new_checkpoint_period_is_read_when_the_client_says_so(workshop):
    task = workshop.task(scripts.COUNTER, args=["400"]).start(checkpoint_period=1000)
    task.until("steps")
    path = task.folder / init_data.FILE
    path.write_text(path.read_text().replace(">1000<", ">0.5<"))
    task.idle(1.5)
    assert not task.launch.status.checkpoint_cpu
    task.launch.send("reread_app_info")
    task.until(lambda: task.launch.status.checkpoint_cpu, 5)


def test_with_no_init_data_it_runs_in_the_current_folder(workshop, tmp_path):
    app = workshop.app(
        "open('out', 'w').write(open('in').read() * 2)",
        app={"inputs": ["in"]},
        files={"samples/in": ""},
    )
    version = workshop.load(app).version
    version.write(tmp_path / "version")
    folder = tmp_path / "empty folder"
    folder.mkdir()
    (folder / "in").write_text("ab")
    main = tmp_path / "version" / version.main_program.source.name
    result = subprocess.run([main], cwd=folder, env={}, capture_output=True, text=True)
    assert result.returncode == 0
    assert (folder / "out").read_text() == "abab"
    assert "result   SUCCESS" in result.stderr


def test_a_slot_that_another_task_left_is_not_resumed(workshop):
    task = workshop.task(scripts.COUNTER).start()
    task.until("steps")
    task.stop()
    assert scripts.counted(task.succeed(result_name="another"))[1] == list(range(40))
    assert task.summary.launches == 1


def test_a_signal_to_the_apps_own_group_reaches_nothing_of_ours(workshop):
    task = workshop.task(
        scripts.FIRST + f"if first: os.killpg(0, {signal.SIGKILL.value})\n" + scripts.QUICK
    )
    assert task.succeed() == "done"
    assert task.summary.retries == {"crash": 1}
