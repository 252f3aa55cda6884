"""Each cause, end to end, from scripts that do not import boinctask unless the cause is its own."""

import textwrap

import pytest

from support import scripts, system

NO_RESTARTS = {"max_restarts": 0}

# A vector environment, as GPUGRID's: the error that it shows is not the cause.
VECTOR_ENV = """
import ctypes, multiprocessing, os, signal, sys, time

def serve(pipe):
    pipe.recv()
    {fault}

if __name__ == "__main__":
    context = multiprocessing.get_context("{method}")
    context.Process(target=time.sleep, args=[600], daemon=True).start()
    ours, theirs = context.Pipe()
    context.Process(target=serve, args=[theirs], name="env-3", daemon=True).start()
    del theirs
    try:
        next(iter([]))
    except StopIteration:
        while True:
            ours.send("step")
            time.sleep(0.01)
"""

KILL = "os.kill(os.getpid(), signal.SIGKILL)"


def failure(workshop, script, **options):
    task = workshop.task(script, **{"run": NO_RESTARTS} | options)
    return task, task.run()


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
@pytest.mark.parametrize(
    ("fault", "cause", "words"),
    [
        (KILL, "worker-died", "worker env-3 was killed by SIGKILL, with "),
        ("ctypes.string_at(0)", "worker-died", "killed by SIGSEGV in train.py:5"),
        ("os._exit(7)", "worker-died", "exited with status 7"),
        ("{}['lives']", "app-error", "worker env-3 raised KeyError: 'lives' at train.py:5"),
    ],
)
def test_a_broken_pipe_is_a_symptom(workshop, method, fault, cause, words):
    _, found = failure(workshop, VECTOR_ENV.format(method=method, fault=fault))
    assert found.cause == cause
    assert words in found.detail
    assert found.symptom.startswith("BrokenPipeError at train.py")


@pytest.mark.parametrize(
    ("call", "cause", "words"),
    [
        ("ProcessPoolExecutor(2).submit(die).result()", "worker-died", "SIGKILL"),
        ("ProcessPoolExecutor(2).submit(fail).result()", "app-error", "by zero at train.py:5"),
        ("multiprocessing.Pool(2).apply(fail)", "app-error", "by zero at train.py:5"),
        ("multiprocessing.Pool(2).apply(die)", "worker-died", "SIGKILL"),
        ("subprocess.run(['sh', '-c', 'kill -9 $$'], check=True)", "worker-died", "sh was killed"),
        ("subprocess.run(['false'], check=True)", "app-error", "CalledProcessError"),
        (
            "subprocess.run([sys.executable, '-c', 'import nope'], check=True, stderr=-1)",
            "bad-environment",
            "No module named 'nope'",
        ),
        (
            "threading.Thread(target=fail).start()",
            "app-error",
            "thread Thread-1 (fail) raised Zero",
        ),
        (
            "multiprocessing.get_context('spawn').Process(target=local()).start()",
            "app-error",
            "local",
        ),
    ],
)
def test_pools_executors_subprocesses_and_threads(workshop, call, cause, words):
    script = f"""
        import multiprocessing, os, signal, subprocess, sys, threading
        from concurrent.futures import ProcessPoolExecutor
        def die(): {KILL}
        def local(): return lambda: 0
        def fail(): 1 / 0
        {call}
    """
    _, found = failure(workshop, script, run={"max_restarts": 0, "stall_seconds": 2})
    assert found.cause == cause
    assert words in found.detail


@pytest.mark.parametrize(
    ("script", "outcome", "cause", "words"),
    [
        ("raise ValueError('odd')", "failure", "app-error", "ValueError: odd at train.py:1"),
        ("raise SystemExit(3)", "failure", "app-error", "exited with status 3"),
        ("raise SystemExit(256)", "failure", "app-error", "exited with status 256"),
        (
            "import threading; threading.Timer(600, print).start(); raise SystemExit(-1)",
            "failure",
            "app-error",
            "exited with status 255",
        ),
        (
            "import atexit, os; atexit.register(os._exit, 0); exit(3)",
            "failure",
            "app-error",
            "exited with status 3",
        ),
        (
            "import sys; sys.excepthook = lambda *_: exit(0); 1 / 0",
            "failure",
            "app-error",
            "ZeroDivisionError",
        ),
        ("import os; os._exit(1)", "failure", "app-error", "exited with status 1"),
        ("def (", "failure", "app-error", "SyntaxError"),
        ("input()", "failure", "app-error", "EOF when reading a line"),
        ("import pickle; pickle.loads(b'')", "failure", "app-error", "EOFError"),
        ("import nope", "failure", "bad-environment", "No module named 'nope'"),
        ("import ctypes\nctypes.string_at(0)", "failure", "crash", "SIGSEGV in train.py:2"),
        ("import os; os.kill(os.getpid(), 9)", "failure", "crash", "killed by SIGKILL"),
        ("import os; os.kill(os.getpid(), 4)", "postponed", "host-incompatible", "SIGILL"),
        ("bytearray(1 << 60)", "postponed", "out-of-memory", "MemoryError"),
        ("open('/dev/full', 'wb', 0).write(b'x')", "postponed", "disk-full", "Errno 28"),
        ("raise FloatingPointError", "failure", "numerical", "FloatingPointError"),
        ("import boinctask; raise boinctask.BadInput('rate')", "failure", "bad-input", "rate"),
        (
            "import boinctask; raise boinctask.Postpone('plug it in')",
            "postponed",
            "postponed-too-long",
            "plug it in",
        ),
        (
            "import os; print('CUDA error: unspecified launch failure'); os.abort()",
            "failure",
            "gpu-fault",
            "launch failure",
        ),
        (
            "try: raise RuntimeError('CUDA out of memory.')\nexcept Exception: exit(1)",
            "postponed",
            "gpu-out-of-memory",
            "CUDA out of memory",
        ),
        (
            "raise RuntimeError('CUDA error: no kernel image is available for execution')",
            "postponed",
            "gpu-unsupported",
            "no kernel image",
        ),
    ],
)
def test_faults_of_the_script_itself(workshop, script, outcome, cause, words):
    _, found = failure(workshop, script)
    assert (found.outcome, found.cause) == (outcome, cause)
    assert words in found.detail


@pytest.mark.parametrize("is_automatic", [False, True])
def test_a_syntax_error_is_placed_in_the_script_alone(workshop, is_automatic):
    _, found = failure(workshop, "x = 1\ndef (", run={"auto_checkpoint": is_automatic})
    assert found.detail == "SyntaxError: invalid syntax (train.py, line 2)"


def test_what_the_app_handled_is_no_cause(workshop):
    script = f"""
        import multiprocessing, os, signal
        worker = multiprocessing.Process(target=lambda: {KILL})
        worker.start(), worker.join()
        try:
            bytearray(1 << 60)
        except MemoryError:
            print("CUDA out of memory. Trying a smaller batch")
        raise KeyError("the real one")
    """
    _, found = failure(workshop, script)
    assert (found.cause, found.detail) == ("app-error", "KeyError: 'the real one' at train.py:8")


def test_what_the_launcher_does_not_expect_is_its_own_error(workshop):
    task = workshop.task(scripts.QUICK)
    (task.folder / "boincwrap/reserve").mkdir()
    found = task.run()
    assert (found.outcome, found.cause) == ("failure", "wrapper-error")
    assert found.detail.startswith("IsADirectoryError")
    assert "Traceback" in task.stderr


def test_a_thread_that_outlives_the_scripts_end_is_not_disturbed(workshop):
    script = """
        import threading, time
        def work():
            for _ in range(3000):
                tuple(time.sleep(0) for _ in range(3))  # fails if another holds it meanwhile
            open("out", "w").write("done")
        left_open = [open(f"file{n}", "w") for n in range(200)]
        threading.Thread(target=work).start()
    """
    assert workshop.task(script, run=NO_RESTARTS).succeed() == "done"


def test_an_app_maps_its_own_exceptions(workshop):
    script = "import data\nclass Worse(data.Bad): pass\nraise Worse"
    files = {"data.py": "class Bad(MemoryError): pass"}
    _, found = failure(workshop, script, files=files, errors={"data.Bad": "bad-input"})
    assert (found.exit_code, found.blame) == (213, "workunit")


@pytest.mark.parametrize("where", ["script", "worker"])
def test_the_kernels_kill_for_memory_is_told_from_another(workshop, where):
    hog = "[bytearray(1 << 20) + b'x' for _ in range(10_000)]"
    task = workshop.task(
        hog if where == "script" else VECTOR_ENV.format(method="fork", fault=hog), run=NO_RESTARTS
    )
    workshop.task(scripts.QUICK).succeed()  # so that unpacking is not charged to the limit
    with system.memory_limit(200) as limited:
        found = task.run(through=limited)
    assert (found.outcome, found.cause) == ("postponed", "out-of-memory")


@pytest.mark.parametrize(
    "fault",
    [
        "m = SharedMemory(create=True, size=9 << 20); m.buf[:] = bytes(9 << 20)",
        "open('/dev/shm/x', 'wb').write(bytes(9 << 20))",
    ],
)
def test_a_full_dev_shm_is_not_a_full_disk(workshop, fault):
    system.require_root("unshare")
    mount = 'mount -t tmpfs -o size=1m tmpfs /dev/shm && exec "$@"'
    task = workshop.task(
        f"from multiprocessing.shared_memory import SharedMemory\n{fault}", run=NO_RESTARTS
    )
    assert (
        task.run(through=["unshare", "-m", "sh", "-c", mount, "sh"]).cause == "shared-memory-full"
    )


def test_a_gpu_app_on_a_host_with_no_driver_is_postponed_before_unpacking(workshop, tmp_path):
    task = workshop.task(
        scripts.QUICK, project=tmp_path / "project", target={"cuda": {"gpu": {"memory_mb": 1}}}
    )
    # No host has this card, whether or not it has a driver.
    found = task.run(gpu_type="NVIDIA", gpu_device_num=99)
    assert (found.outcome, found.cause) == ("postponed", "gpu-unavailable")
    assert not (task.slot.project / "bwstore").exists()
    assert "RAM" not in task.stderr  # no process was there to be measured


@pytest.mark.parametrize("question", ["is_available", "device_count"])
def test_a_driver_that_only_warns_is_gpu_unavailable(workshop, question):
    stub = """
        import types, warnings
        def is_available():
            warnings.warn("CUDA initialization: CUDA unknown error")
            return False
        cuda = types.SimpleNamespace(is_available=is_available, device_count=lambda: 0)
    """
    task = workshop.task(
        f"import torch; torch.cuda.{question}(); {scripts.QUICK}", files={"torch.py": stub}
    )
    ending = task.start(gpu_type="NVIDIA", gpu_device_num=0).wait()
    assert (ending.kind, task.summary.cause) == ("postponed", "gpu-unavailable")
    assert "restart the computer" in ending.reason
    assert (task.folder / "boinc_temporary_exit").read_text().endswith("\nnotice\n")


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("worker.start(), worker.join(), sys.exit(1)", "worker-died"),
        ("subprocess.run(['false'])", "bad-output"),
        (
            "thread.start(), thread.join(), worker.start(), worker.join()\nraise BrokenPipeError",
            "worker-died",
        ),
        ("try: import nope\nexcept ImportError: raise ValueError", "app-error"),
        ("threading.stack_size(1 << 46), thread.start()", "out-of-memory"),
        ("open('/proc/self/mem', 'rb').read(1)", "host-incompatible"),  # a real EIO
    ],
)
def test_which_of_several_troubles_is_the_cause(workshop, body, cause):
    script = f"""
        import multiprocessing, os, signal, subprocess, sys, threading
        worker = multiprocessing.Process(target=lambda: {KILL})
        thread = threading.Thread(target=lambda: 1 / 0)
    """
    assert failure(workshop, textwrap.dedent(script) + body)[1].cause == cause
