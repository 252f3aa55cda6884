"""Diagnoses from what the processes reported for themselves."""

import pytest

from boinctask._wire import Error, Frame
from boincwrap.diagnose import diagnosis
from boincwrap.diagnose.causes import FAIL, RESTART, RESTART_ONCE
from boincwrap.diagnose.diagnosis import diagnose
from boincwrap.diagnose.evidence import Conditions, Evidence, Incident
from boincwrap.diagnose.statuses import SIGABRT, SIGINT, SIGKILL, SIGSEGV, SIGTERM

LIB = "/env/lib/python3.11"
ENTRY = Frame("/app/train.py", 9, "<module>", "main()")
FULL, ROOMY = Conditions(disk=0), Conditions(disk=10**10)


def raising(types, message="", *frames, name="the script", **fields):
    error = Error((*types.split(), "Exception"), message, (ENTRY, *frames))
    return Incident(name, (error,), **fields)


def within(file, function, source=""):
    return Frame(f"{LIB}/{file}", 1, function, source)


def of(main, *others, errors=None, **fields):
    return diagnose(Evidence(main, others, **fields), errors or {})


@pytest.mark.parametrize(
    ("name", "types", "matches"),
    [
        ("mylib.ValueError", "mylib.ValueError", True),
        ("mylib.ValueError", "ValueError", False),
        ("mylib.ValueError", "json.JSONDecodeError ValueError", False),
        ("mylib.ValueError", "other.ValueError", False),
        ("mylib.Bad", "Worse mylib.Bad", True),
        ("mylib.Bad", "mylib.errors.Bad", True),
        ("mylib.errors.Bad", "mylib._core.Bad", True),
        ("mylib.reader.Bad", "mylib.writer.Bad", False),
        ("mylib.Bad", "mylib2.Bad", False),
        ("mylib.Bad", "Bad", False),
        ("train.Bad", "Bad", True),
        ("__main__.Bad", "Bad", True),
        ("train.Model.Bad", "Model.Bad", True),
        ("train.ValueError", "ValueError", False),
        ("train.ValueError", "ValueError ValueError", True),
        ("Bad", "Bad", True),
        ("Bad", "mylib.errors.Bad", True),
        ("Bad", "mylib.TooBad", False),
        ("ValueError", "ValueError", True),
        ("builtins.ValueError", "ValueError", True),
    ],
)
def test_an_app_maps_only_the_type_that_it_names(name, types, matches):
    found = of(raising(types), errors={name: "bad-input"})
    assert found.cause.name == ("bad-input" if matches else "app-error")


SEMAPHORE = within("multiprocessing/synchronize.py", "__init__")


@pytest.mark.parametrize(
    "main",
    [
        raising("PermissionError OSError", "[Errno 13] Keine Berechtigung", SEMAPHORE),
        raising("OSError", "[Errno 38] Function not implemented", SEMAPHORE),
        raising("FileNotFoundError OSError", "[Errno 2] No such file", SEMAPHORE),
        raising("ImportError", "This platform lacks a functioning sem_open implementation"),
        raising("OSError", '[WinError 4551] Blockiert. Error loading "a.dll"'),
        raising("OSError", '[WinError 1114] Fehlgeschlagen. Error loading "a.dll"'),
        raising("ImportError", "DLL load failed: An Application Control policy has blocked it"),
    ],
)
def test_a_host_that_refuses_is_blamed(main):
    found = of(main)
    assert (found.cause.name, found.blame) == ("host-incompatible", "host")


AGAIN = "Resource temporarily unavailable"
BLAS = f"OpenBLAS blas_thread_init: pthread_create failed for thread 3 of 8: {AGAIN}\n"


def refused(*frames):
    return raising("BlockingIOError OSError", f"[Errno 11] {AGAIN}", *frames)


@pytest.mark.parametrize(
    ("main", "output"),
    [
        (refused(within("loky/backend/fork_exec.py", "fork_exec")), ""),
        (refused(within("multiprocessing/util.py", "spawnv_passfds")), ""),
        (refused(Frame("/app/train.py", 3, "main", "pid = os.fork()")), ""),
        (raising("RuntimeError", AGAIN), ""),
        (raising("PanicException", "could not spawn threads: ThreadPoolBuildError"), ""),
        (raising("KeyboardInterrupt"), BLAS),
        (raising("ImportError", "numpy.core.multiarray failed to import"), BLAS),
        (raising("BrokenPipeError"), f"libgomp: Thread creation failed: {AGAIN}"),
        (Incident("the script", status=SIGINT), BLAS),
        (Incident("the script", status=SIGSEGV), BLAS),
        (Incident("the script", status=SIGABRT), f"  what():  {AGAIN}"),
        (Incident("the script", status=SIGABRT), "OMP: Error #34: System unable to allocate"),
        (Incident("the script", status=254), f"run.sh: fork: retry: {AGAIN}"),
    ],
)
def test_the_process_limit_names_the_host(main, output):
    found = of(main, output=output)
    assert (found.blame, "limit on BOINC's processes" in found.advice) == ("host", True)


@pytest.mark.parametrize(
    ("main", "output"),
    [
        (refused(within("socket.py", "recv")), ""),
        (raising("PermissionError OSError", "[Errno 13] Permission denied: 'x'"), ""),
        (raising("KeyError", "'k'"), BLAS),
    ],
)
def test_a_look_alike_is_not_the_hosts_doing(main, output):
    assert of(main, output=output).cause.name == "app-error"


@pytest.mark.parametrize(
    ("types", "message", "frame"),
    [
        ("OSError", "800 requested and 96 written", within("numpy/format.py", "write_array")),
        ("sqlite3.OperationalError", "disk I/O error", ENTRY),
        ("OSError", "encoder error -2", within("PIL/ImageFile.py", "_save")),
        ("RuntimeError", "Can't decrement id ref count", within("h5py/files.py", "close")),
        ("RuntimeError", "NetCDF: HDF error", within("xarray/api.py", "to_netcdf")),
        ("pyarrow.lib.ArrowException", "Error writing bytes to file", ENTRY),
    ],
)
def test_a_failed_write_is_a_full_disk_if_the_disk_is_full(types, message, frame):
    assert of(raising(types, message, frame, conditions=FULL)).cause.name == "disk-full"
    assert of(raising(types, message, frame, conditions=ROOMY)).cause.name == "app-error"


@pytest.mark.parametrize(
    ("types", "cause"),
    [
        ("KeyError", "app-error"),
        ("FileNotFoundError OSError", "app-error"),
        ("MemoryError", "out-of-memory"),
        ("BrokenPipeError OSError", "worker-died"),
    ],
)
def test_a_full_disk_does_not_explain_everything(types, cause):
    assert of(raising(types, "x", within("a.py", "save"), conditions=FULL)).cause.name == cause


def child_failed(status, traceback="To enable traceback see the manual"):
    report = f"""
============================================================
Failures:
[1]:
  exitcode  : -15 (pid: 11)
------------------------------------------------------------
Root Cause (first observed failure):
[0]:
  exitcode  : {status} (pid: 12)
  traceback : {traceback}
============================================================"""
    return raising("torch.distributed.elastic.multiprocessing.errors.ChildFailedError", report)


PEER = raising("RuntimeError", "[gloo/transport/tcp/pair.cc:9] Connection closed by peer", name="a")
RESET = raising("RuntimeError", "Read error [127.0.0.1]:9: Connection reset by peer", name="a")
KILLED, ENDED = Incident("worker 1", status=SIGKILL), Incident("worker 0", status=SIGTERM)
SYMPTOMS = [
    raising("loky.TerminatedWorkerError", "The exit codes of the workers are {SIGKILL(-9)}"),
    raising("concurrent.futures.process.BrokenProcessPool", "terminated abruptly"),
    raising("distributed.scheduler.KilledWorker", "all those workers died while running it"),
    raising("torch.ProcessExitedException", "process 1 terminated with signal SIGKILL"),
    child_failed(SIGKILL),
    PEER,
    RESET,
]


@pytest.mark.parametrize("main", SYMPTOMS)
def test_a_dead_worker_is_the_cause_in_every_library(main):
    assert of(main).cause.name == "worker-died"
    assert of(main, PEER, KILLED).detail == "worker 1 was killed by SIGKILL"
    starved = Incident("worker 1", status=SIGKILL, oom_killed=True)
    assert of(main, starved).cause.name == "out-of-memory"


@pytest.mark.parametrize("main", [SYMPTOMS[0], SYMPTOMS[3], SYMPTOMS[4]])
def test_the_signal_that_a_library_names_is_told(main):
    assert of(main).detail == "a worker was killed by SIGKILL"


def test_a_rank_that_raised_is_the_cause():
    rank = raising("KeyError", "'k'", name="worker 1")
    found = of(child_failed(1), ENDED, PEER, rank)
    assert (found.cause.name, found.detail) == (
        "app-error",
        "worker 1 raised KeyError: 'k' at train.py:9",
    )


def test_a_rank_that_torchrun_ended_is_no_cause():
    assert of(child_failed(SIGKILL), ENDED, KILLED).detail == "worker 1 was killed by SIGKILL"
    assert of(child_failed(3), ENDED).detail == "a worker exited with status 3"


def test_a_ranks_traceback_in_torchruns_report_is_the_cause():
    text = 'Traceback (most recent call last):\n    File "a.py", line 2, in f\n  KeyError: 1'
    assert of(child_failed(1, text)).detail == "KeyError: 1 at a.py:2"


def test_torchrun_may_be_a_child_of_the_script():
    main = raising("subprocess.CalledProcessError", "returned non-zero exit status 1")
    assert of(main, ENDED, child_failed(SIGKILL)).detail == "a worker was killed by SIGKILL"


@pytest.mark.parametrize(
    ("types", "message"),
    [
        ("TimeoutError OSError", ""),
        ("mylib.TooSlow TimeoutError", ""),
        ("_queue.Empty", ""),
        ("queue.Full", ""),
        ("subprocess.TimeoutExpired", ""),
        ("multiprocessing.context.TimeoutError", ""),
        ("threading.BrokenBarrierError", ""),
        ("RuntimeError", "DataLoader timed out after 5 seconds"),
        ("RuntimeError", "[gloo/unbound_buffer.cc:81] Timed out waiting 9ms for recv operation"),
        ("torch.distributed.DistStoreError", "wait timeout after 9ms, keys: /a"),
    ],
)
def test_a_time_out_after_a_pause_is_restarted(types, message):
    late = raising(types, message)
    for incidents in ([late], [raising("BrokenPipeError"), late]):
        found = of(*incidents, paused=True)
        assert (found.cause.name, found.blame, found.response) == ("hang", "host", RESTART)
        assert "suspended" in found.detail
        assert of(*incidents).response == FAIL


@pytest.mark.parametrize(
    "incidents",
    [
        [raising("TypeError", "unexpected keyword argument 'timeout'")],
        [raising("queue.Empty"), raising("KeyError", name="worker 1")],
        [Incident("the script", status=1)],
    ],
)
def test_another_error_after_a_pause_is_restarted_once(incidents):
    found = of(*incidents, paused=True)
    assert (found.cause.name, found.response) == ("app-error", RESTART_ONCE)
    assert found.fingerprint == of(*incidents).fingerprint


def test_a_pause_does_not_hide_a_dead_worker():
    assert of(raising("queue.Empty"), KILLED, paused=True).cause.name == "worker-died"


@pytest.mark.parametrize(
    ("types", "message", "cause"),
    [
        ("OSError", "[Errno 28] full", "disk-full"),
        ("OSError", "[Errno 28] full: '/dev/shm/a'", "shared-memory-full"),
        ("OSError", "[Errno 5] Input/output error", "host-incompatible"),
        ("MemoryError", "", "out-of-memory"),
        ("RuntimeError", "CUDA error: unspecified launch failure", "gpu-fault"),
        ("KeyError", "'k'", None),
        ("BrokenPipeError", "", None),
        ("ImportError", "", None),
        ("OSError", "[WinError 126] no such module", None),
    ],
)
def test_a_threads_exception_may_be_the_hosts_doing(types, message, cause):
    found = diagnosis.host_fault(raising(types, message, name="thread saver"), {})
    assert (found and found.cause.name) == cause
    assert found is None or found.detail.startswith("thread saver raised ")


def test_a_kernels_failed_assertion_is_no_host_fault_in_a_thread_either():
    thread = raising("RuntimeError", "CUDA error: CUBLAS_STATUS_EXECUTION_FAILED when calling x")
    printed = "Indexing.cu:9: select: block: [3,0,0], thread: [1,0,0] Assertion `i < n` failed.\n"
    assert diagnosis.host_fault(thread, {}, "epoch 3\n").cause.name == "gpu-fault"
    assert diagnosis.host_fault(thread, {}, printed) is None


def test_the_apps_own_mapping_comes_before_a_host_fault():
    thread = raising("mylib.Bad MemoryError")
    assert diagnosis.host_fault(thread, {"mylib.Bad": "bad-input"}) is None


@pytest.mark.parametrize(
    ("output", "blame"),
    [("", "unknown"), ("epoch 3\n", "unknown"), ("train.py: error: no such option\n", "app")],
)
def test_a_bare_exit_is_the_apps_fault_only_if_it_complains(output, blame):
    found = of(Incident("the script", status=2), output=output)
    assert (found.cause.name, found.blame) == ("app-error", blame)
