"""Run by test_under_wine.py with Windows's Python. The app's script is an input of each task."""

import _ctypes
import ctypes
import json
import os
import shutil
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import psutil
import pytest

from boincwrap import files
from boincwrap.client import exits
from boincwrap.host import host
from boincwrap.host.windows import scheduler
from boincwrap.store import sharing
from support import scripts, waits
from support.tasks import wait_for, write_files

WORKER = """
import multiprocessing, os, time

def serve(pipe):
    pipe.send(os.getpid())
    pipe.recv()

if __name__ == "__main__":
    first = not os.path.exists("tried")
    open("tried", "w").close()
    ours, theirs = multiprocessing.Pipe()
    worker = multiprocessing.Process(target=serve, args=[theirs], name="env")
    worker.start()
    theirs.close()
    pid = ours.recv()
    if first:
        os.kill(pid, 9)
        time.sleep(0.5)
    ours.send("step")
    open("out", "w").close()
"""


@pytest.fixture
def task_of(workshop):
    def make(script, *args):
        path = write_files(workshop.folder, {"script.py": textwrap.dedent(script)}) / "script.py"
        slot = workshop.folder / "BOINC données/slots/0"
        return workshop.task_of(
            Path(os.environ["PACKED_VERSION"]), inputs={"script.py": path}, args=args, slot=slot
        )

    return make


def test_success_and_surroundings(task_of):
    task = task_of(
        """
        import ctypes, json, os, sqlite3, ssl, sys
        kernel32 = ctypes.windll.kernel32
        priority = kernel32.GetPriorityClass(ctypes.c_void_p(-1))
        seen = sys.argv[1:], priority, kernel32.GetErrorMode(), dict(os.environ)
        json.dump(seen, open("out", "w"))
        """,
        "a b",
        "--nthreads",
        "2",
    )
    args, priority, error_mode, variables = json.loads(task.succeed(no_priority_change=0))
    assert (args, priority, error_mode & 2) == (["a b"], psutil.IDLE_PRIORITY_CLASS, 2)
    assert (variables["OMP_NUM_THREADS"], variables["TEMP"]) == (
        "2",
        str(task.folder / "boincwrap/tmp"),
    )
    assert variables["CONDA_PREFIX"] + "\\Library\\bin" in variables["PATH"].split(";")
    assert task.statuses[-1].fraction == 1


def test_suspend_stops_progress_and_a_quit_resumes_exactly(task_of):
    task = task_of(scripts.COUNTER, "100").start()
    task.until("steps", 120)
    for _ in range(2):
        task.launch.send("suspend")
        task.idle(1)
        done = (task.work / "steps").read_text()
        task.idle(1)
        assert (task.work / "steps").read_text() == done
        task.launch.send("resume")
        task.until(lambda: (task.work / "steps").read_text() != done)  # noqa: B023
    assert not host.lock(task.folder / exits.LOCK_FILE).try_acquire()
    assert task.stop().code == 0
    assert task.launch.status.checkpoint_cpu
    assert scripts.counted(task.succeed()) == (scripts.expected_total(100), list(range(100)))


def test_no_wait_counts_a_suspension(task_of):
    names, limit = ["Process.join", "Pipe", "run", "check_output"], 30  # starting is slow here
    task = task_of(Path(waits.__file__).read_text(), str(limit), *names).start()
    task.until("waiting", 120)
    task.launch.send("suspend")
    task.idle(limit)
    (task.work / "go").touch()
    task.launch.send("resume")
    assert task.wait().kind == "success", task.stderr
    assert json.loads(task.output()) == dict.fromkeys(names, True)


def test_a_plain_script_gets_sigterm_on_quit(task_of):
    task = task_of("""
        import signal, sys, time
        signal.signal(signal.SIGTERM, lambda *_: open("saved", "w").close() or sys.exit())
        open("started", "w").close()
        while True:
            time.sleep(0.05)
    """).start()
    task.until("started", 120)
    task.stop()
    assert (task.work / "saved").exists()


def test_a_killed_worker_is_recovered(task_of):
    task = task_of(WORKER)
    task.succeed()
    assert task.summary.retries == {"worker-died": 1}
    assert "[WinError 232]" in task.stderr
    assert "worker env exited with status 9" in task.stderr


def test_a_kill_in_an_exit_handler_is_a_restart_and_a_child_is_waited_for(task_of):
    task = task_of(
        scripts.FIRST
        + textwrap.dedent("""
        import atexit, subprocess, sys
        finish = "import time; time.sleep(1.5); print(open('shipped.txt').read(), end='')"
        with open("out", "w") as file:
            subprocess.Popen([sys.executable, "-c", finish], stdout=file)
        if first:
            atexit.register(os.kill, os.getpid(), 9)
        """)
    )
    assert task.succeed() == "by its relative path"
    assert task.summary.retries == {"crash": 1}


def test_a_file_that_is_open_for_writing_is_told_from_one_that_is_read(tmp_path):
    with open(tmp_path / "f", "w"):
        found = {tmp_path / "f": (tmp_path / "f").stat()}
        assert host.being_written(found, []) == tmp_path / "f"
    with open(tmp_path / "f"):
        assert host.being_written(found, []) is None


def test_a_shutdown_is_a_temporary_exit(task_of):
    task = task_of("import ctypes; ctypes.windll.kernel32.ExitProcess(0x40010004)")
    assert (task.start().wait().kind, task.summary.retries) == ("postponed", {})


def test_an_access_violation_is_a_crash(task_of):
    found = task_of("import faulthandler\nfaulthandler._read_null()").run()
    assert (found.exit_code, found.cause) == (212, "crash")
    assert "STATUS_ACCESS_VIOLATION (0xC0000005) in script.py:2" in found.detail


def test_a_hang_is_dumped(task_of):
    task = task_of(f"{scripts.FIRST}import time\nif first: time.sleep(600)\n{scripts.QUICK}")
    task.succeed()
    assert "after hang; the first: no sign of life" in task.stderr
    assert "in script.py:5" in task.stderr


def test_a_killed_main_program_leaves_nothing(task_of):
    task = task_of("""
        import os, subprocess, sys, time
        sleep = [sys.executable, "-c", "import time; time.sleep(600)"]
        child = subprocess.Popen(sleep, creationflags=subprocess.DETACHED_PROCESS)
        open("pids", "w").write(f"{os.getpid()} {child.pid}")
        open("started", "w").close()
        time.sleep(600)
    """).start()
    task.until("started", 120)
    pids = set(map(int, (task.work / "pids").read_text().split()))
    pids |= {each.pid for each in psutil.Process(task.launch.process.pid).children()}
    assert len(pids) == 3
    assert pids <= set(psutil.pids())
    task.launch.process.kill()
    wait_for(lambda: not pids & set(psutil.pids()), 5)
    assert host.lock(task.folder / exits.LOCK_FILE).try_acquire()


def test_a_file_that_a_scanner_holds_is_replaced_a_moment_later(tmp_path):
    files.write(tmp_path / "f", b"old")
    with open(tmp_path / "f") as held:
        threading.Timer(0.5, held.close).start()
        files.write(tmp_path / "f", b"new")
        assert held.closed
    (tmp_path / "f").chmod(0o444)
    files.remove(tmp_path)
    assert not tmp_path.exists()


def test_a_tree_goes_while_its_library_is_loaded_under_another_name(tmp_path):
    for name in ("old", "new"):
        (tmp_path / name).mkdir()
    library = shutil.copy(Path(sys.base_prefix) / "python3.dll", tmp_path / "old/library.dll")
    sharing.link(tmp_path / "old", tmp_path / "new", ["library.dll"])
    loaded = ctypes.WinDLL(str(tmp_path / "new/library.dll"))
    with pytest.raises(PermissionError):
        os.unlink(library)
    sharing.remove_tree(tmp_path / "old")
    sharing.remove_held(tmp_path)
    assert sorted(os.listdir(tmp_path)) == ["held", "new"]
    _ctypes.FreeLibrary(loaded._handle)
    sharing.remove_held(tmp_path)
    assert os.listdir(tmp_path) == ["new"]


def test_the_scheduler_lists_our_threads():
    own = [each for each in scheduler.threads() if each.pid == os.getpid()]
    assert len(own) == psutil.Process().num_threads()


def test_a_missing_mapping_is_not_created(tmp_path):
    assert host.open_segment(tmp_path, "absent", 8192) is None


def test_activation_scripts_take_effect(tmp_path):
    script = (
        write_files(tmp_path, {"a b.bat": "@set SET=%CONDA_PREFIX%!\r\n@set OURS=no\r\n"})
        / "a b.bat"
    )
    given = dict(os.environ, CONDA_PREFIX="here", OURS="yes")
    _, variables = host.activated(["python"], given, [script], ["OURS"])
    assert (variables["SET"], variables["OURS"]) == ("here!", "yes")


def test_ampersands_and_percent_signs_reach_a_batch_file_as_text(tmp_path):
    script = write_files(tmp_path, {"a b.bat": "@echo [%1] [%2] %~3\r\n"}) / "a b.bat"
    command = host.program_command(str(script), 'a&b "c | d" %OS%', str)
    printed = subprocess.check_output(command, stdin=subprocess.DEVNULL, text=True)
    # Unlike Windows, Wine reads an argument again inside the batch file, and drops the last %.
    assert printed.strip().removesuffix("%") == '["a&b"] ["c | d"] %OS'
