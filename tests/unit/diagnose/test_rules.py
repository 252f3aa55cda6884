"""Replayed errors: those that need hardware or a system that the test machine lacks."""

import pytest

from boincwrap.diagnose import logs, summary
from boincwrap.diagnose.diagnosis import diagnose
from boincwrap.diagnose.evidence import Conditions, Evidence, Incident

LINUX = "/var/lib/boinc/slots/3/train.py", "/var/lib/boinc/slots/3/lib/python3.9/multiprocessing"
WINDOWS = r"D:\Mes données\slots\12\train.py", r"D:\Mes données\slots\12\Lib\multiprocessing"


def traceback(error, paths=LINUX, source="step()", line=7):
    return (
        "Traceback (most recent call last):\n"
        f'  File "{paths[0]}", line {line}, in main\n    {source}\n'
        f'  File "{paths[1]}/connection.py", line {len(paths[1])}, in _recv\n    raise\n{error}\n'
    )


def chain(*errors, paths=LINUX):
    link = "\nDuring handling of the above exception, another exception occurred:\n\n"
    return link.join(traceback(error, paths) for error in errors)


def read(output, status=1, **conditions):
    main = Incident("the script", status=status, conditions=Conditions(**conditions))
    return diagnose(logs.complete(Evidence(main, output=output)), {})


OLD_OOM = (
    "RuntimeError: CUDA out of memory. Tried to allocate 20.00 MiB (GPU 0; 31.75 GiB total "
    "capacity; 622.00 MiB already allocated; 3.50 MiB free; "
    "640.00 MiB reserved in total by PyTorch)"
)
NEW_OOM = (
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 10.00 GiB. GPU 0 has a total "
    "capacity of 14.75 GiB of which 4.60 GiB is free. Of the allocated memory {} is "
    "allocated by PyTorch, and 2.00 MiB is reserved by PyTorch but unallocated."
)


@pytest.mark.parametrize(
    ("error", "cause", "words"),
    [
        (
            "OSError: [Errno 28] Auf dem Gerät ist kein Speicherplatz mehr verfügbar",
            "disk-full",
            "",
        ),
        ("OSError: [WinError 112] Espace insuffisant sur le disque", "disk-full", ""),
        ("SafetensorError: I/O error: No space left on device (os error 28)", "disk-full", ""),
        (
            'OSError: [WinError 1455] 页面文件太小. Error loading "a.dll"',
            "out-of-memory",
            "paging file",
        ),
        (
            'OSError: [WinError 126] Introuvable. Error loading "fbgemm.dll"',
            "host-incompatible",
            "fbgemm.dll",
        ),
        ("BrokenPipeError: [WinError 109] Die Pipe wurde beendet", "worker-died", ""),
        ("EOFError", "worker-died", ""),
        (
            "RuntimeError: DataLoader worker (pid 7) is killed by signal: Killed.",
            "worker-died",
            "SIGKILL",
        ),
        (
            "RuntimeError: unable to write to file </torch_1_2>: No space left on device (28)",
            "shared-memory-full",
            "",
        ),
        (OLD_OOM, "gpu-out-of-memory", "close other programs"),
        (NEW_OOM.format("1.00 GiB"), "gpu-out-of-memory", "close other programs"),
        (NEW_OOM.format("10.00 GiB"), "gpu-out-of-memory", "does not fit"),
        (
            "RuntimeError: CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling x",
            "gpu-out-of-memory",
            "",
        ),
        (
            "RuntimeError: CUDA error: no kernel image is available",
            "gpu-unsupported",
            "not built for",
        ),
        ("OpenMMException: CUDA_ERROR_UNSUPPORTED_PTX_VERSION (222)", "gpu-unsupported", "update"),
        (
            "OpenMMException: nvrtc: error: invalid value for --gpu-architecture",
            "gpu-unsupported",
            "not built",
        ),
        (
            "RuntimeError: Error 804: forward compatibility was attempted",
            "gpu-unavailable",
            "restart",
        ),
        ("RuntimeError: CUDA error: the launch timed out and was terminated", "gpu-fault", ""),
        ("RuntimeError: CUBLAS_STATUS_EXECUTION_FAILED when calling x", "gpu-fault", ""),
        ("RuntimeError: CUDA error: device-side assert triggered", "app-error", ""),
        ("torch.AcceleratorError: CUDA error: invalid argument", "app-error", "too large a batch"),
        ("RuntimeError: CUDA error: invalid configuration argument", "app-error", "too large"),
        ("RuntimeError: CUDA error: initialization error", "gpu-fault", ""),
        ("openmm.OpenMMException: Particle coordinate is NaN.", "numerical", ""),
        ("ValueError: Energy is nan", "numerical", ""),
        (
            "ValueError: Expected parameter scale but found invalid values:\ntensor([-1.])",
            "app-error",
            "",
        ),
        ("_pickle.UnpicklingError: \x1b[1mWeights only load failed\x1b[0m", "cannot-resume", ""),
        (
            "ImportError: libtorch_cpu.so: cannot enable executable stack",
            "host-incompatible",
            "libtorch_cpu",
        ),
        ("OSError: AF_UNIX path too long", "host-incompatible", "shorter path"),
        ("TypeError: Cannot serialize socket object", "app-error", "cannot be sent"),
        ("ValueError: the manual says no space left on device", "app-error", ""),
    ],
)
def test_errors(error, cause, words):
    found = read(traceback(error))
    assert found.cause.name == cause
    assert words in found.detail + found.advice


def test_a_job_too_big_for_the_card_fails_at_once():
    assert read(traceback(NEW_OOM.format("10.00 GiB"))).response.describe() == "fail"
    assert read(traceback(OLD_OOM)).response.describe() == "postpone"


def test_an_unsupported_card_is_named_with_the_builds_architectures():
    warning = "RTX with CUDA capability sm_120 is not compatible.\nIt supports sm_50 sm_90.\n"
    found = read(warning + traceback("RuntimeError: CUDA error: no kernel image is available"))
    assert "sm_120" in found.detail
    assert "sm_90" in found.detail


def failed_kernel(assertion, ending="\n"):
    line = "Indexing.cu:9: select: block: [3,0,0], thread: [{},0,0] Assertion `{}` failed."
    return "".join(line.format(thread, assertion) + ending for thread in range(32))


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "error",
    [
        "RuntimeError: CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling x",
        "RuntimeError: CUDA error: CUBLAS_STATUS_EXECUTION_FAILED when calling x",
        "RuntimeError: cuDNN error: CUDNN_STATUS_INTERNAL_ERROR",
        "torch.AcceleratorError: CUDA error: device-side assert triggered",
    ],
)
def test_a_kernels_failed_assertion_is_the_apps_whoever_reports_it(error, ending):
    found = read(failed_kernel("index < size", ending) + traceback(error))
    assert (found.cause.name, found.blame) == ("app-error", "app")
    assert found.detail == "in a GPU kernel: Assertion `index < size` failed"
    assert found.symptom.endswith(f"{error.partition(': ')[2]} at train.py:7")


def test_a_kernel_that_meets_a_nan_is_numerical():
    printed = failed_kernel("probability tensor contains either `inf`, `nan` or element < 0")
    error = traceback("RuntimeError: CUDA error: device-side assert triggered")
    assert read(printed + error).cause.name == "numerical"


def test_a_kernels_assertion_keeps_its_fingerprint_and_explains_no_other_error():
    error = traceback("RuntimeError: CUDA error: device-side assert triggered")
    assert read(failed_kernel("x") + error).fingerprint == read(error).fingerprint
    assert read(failed_kernel("x") + traceback("KeyError: 1")).detail.startswith("KeyError")


def test_neither_end_of_gpugrids_chain_is_blamed():
    found = read(chain("StopIteration", "BrokenPipeError: [WinError 232] closing", paths=WINDOWS))
    assert (found.cause.name, found.symptom) == ("worker-died", "BrokenPipeError at train.py:7")


def test_the_whole_chain_is_ranked():
    assert read(chain("OSError: [Errno 28] full", "RuntimeError: failed")).cause.name == "disk-full"


@pytest.mark.parametrize(
    ("free", "cause"), [(0, "disk-full"), (10**9, "app-error"), (None, "app-error")]
)
def test_torchs_write_error_is_a_full_disk_only_if_the_disk_is_full(free, cause):
    assert read(traceback("RuntimeError: unexpected pos 704 vs 598"), disk=free).cause.name == cause


@pytest.mark.parametrize(
    ("status", "cause", "words"),
    [
        (0xC0000005, "crash", "STATUS_ACCESS_VIOLATION"),
        (0xC06D007F, "crash", "0xC06D007F"),
        (0xC0000135, "host-incompatible", "STATUS_DLL_NOT_FOUND"),
        (0xC000012D, "out-of-memory", "STATUS_COMMITMENT_LIMIT"),
        (-9, "crash", "SIGKILL"),
    ],
)
def test_statuses(status, cause, words):
    found = read("", status, memory=1 << 20)  # little free memory is no evidence
    assert (found.cause.name, words in found.detail) == (cause, True)


@pytest.mark.parametrize(
    ("linux", "windows"),
    [
        ("KeyError: 'lives'", "KeyError: 'lives'"),
        ("ValueError: 3 rows in /a/b/c.csv", r"ValueError: 41 rows in C:\x y\c.csv"),
        (
            "FileNotFoundError: [Errno 2] No such file: 'x'",
            "FileNotFoundError: [WinError 2] Nicht gefunden",
        ),
        ("OSError: [Errno 28] No space left on device", "OSError: [WinError 112] Plein"),
        ("BrokenPipeError: [Errno 32] Broken pipe", "BrokenPipeError: [WinError 232] closing"),
    ],
)
def test_one_fault_has_one_fingerprint_everywhere(linux, windows):
    assert (
        read(traceback(linux)).fingerprint == read(traceback(windows, WINDOWS, line=9)).fingerprint
    )


def test_a_native_fault_has_one_fingerprint_everywhere():
    assert read("", -11).fingerprint == read("", 0xC0000005).fingerprint


def test_other_faults_have_other_fingerprints():
    texts = [traceback(error) for error in ("KeyError: 'a'", "KeyError: 'b'", "ValueError: 'a'")]
    found = [*map(read, [*texts, traceback("KeyError: 'a'", source="other()")])]
    found += [read("", status) for status in (-11, -9, 1, 2)]
    assert len({each.fingerprint for each in found}) == len(found)


def test_a_summary_of_a_later_release_is_read():
    line = 'boincwrap-summary: {"format":2,"outcome":"failure","cause":"new","novel":[1]}\n'
    assert summary.last_in(summary.Summary(outcome="quit").line() + "\n" + line).cause == "new"
