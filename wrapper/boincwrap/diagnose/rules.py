"""The table that maps an exception to a cause. Of a chain, the earliest row that fits any wins.

Rows match types and numbers, because an OS translates its messages. Libraries do not.
"""

import re
from dataclasses import dataclass
from typing import Literal

from boinctask._wire import Error
from boincwrap.diagnose import downloads, symptoms
from boincwrap.diagnose.causes import FAIL, RESTART_ONCE, RESTART_THEN_POSTPONE, Blame, Response
from boincwrap.diagnose.evidence import Conditions
from boincwrap.diagnose.matching import (
    Test,
    both,
    either,
    errno,
    inside,
    raised,
    says,
    unless,
    while_doing,
    winerror,
)
from boincwrap.formats.job import MB

_NEARLY_FULL = 2 * MB
_CUDA_CONTEXT = 512 * MB
_AMOUNT = r"(\d{1,15}(?:\.\d{1,9})?) ([KMG]iB|bytes)"


@dataclass(frozen=True)
class Rule:
    """One row: the cause of the exceptions that pass a test."""

    cause: str
    test: Test
    advice: str = ""  # these three default to the cause's own
    blame: Blame | None = None
    response: Response | None = None
    # A full disk is one fault wherever it strikes; a bug in another line is another fault.
    told_apart_by: Literal["place", "message", "nothing"] = "place"
    last_only: bool = False  # it looks only at the exception that was raised last


def nearly_full(free: int | None) -> bool:
    return free is not None and free < _NEARLY_FULL


def _only_shm_is_full(_: Error, conditions: Conditions) -> bool:
    return nearly_full(conditions.shm) and not nearly_full(conditions.disk)


def _too_big_for_card(error: Error, _: Conditions) -> bool:
    """Tell from torch's figures, in its old or new wording, that even an idle card is too small."""

    message = " ".join(error.message.split())

    def amount(pattern: str) -> float:
        found = re.search(pattern.replace("#", _AMOUNT), message)
        unit = {"KiB": 1 << 10, "MiB": MB, "GiB": 1 << 30}.get(found[2], 1) if found else 0
        return float(found[1]) * unit if found else 0

    total = amount("# total capacity") or amount(r"total capaci?ty of #")
    held = amount("# reserved in total") or amount("# already allocated")
    held = held or amount("# is allocated by PyTorch") + amount("# is reserved by PyTorch")
    return 0 < total < held + amount("Tried to allocate #") + _CUDA_CONTEXT


def _disk_is_full(_: Error, conditions: Conditions) -> bool:
    return nearly_full(conditions.disk)


def _disk_was_not_seen(_: Error, conditions: Conditions) -> bool:
    return conditions.disk is None


# fmt: off
_NO_SPACE = either(errno(28, 122), winerror(39, 112), says(
    r"No space left on device|Disk quota exceeded|not enough space on the disk"
    r"|database or disk is full|Not enough free space to write"))
_SHORT_WRITE = says(r"\d requested and \d+ written")
_TORCH_WRITE = says(r"PytorchStreamWriter failed|unexpected pos \d+ vs \d+|iostream error")
_WRITING = r"(?i)(?<![a-z])(writ|sav(e|ing)|dump|flush|clos(e|ing)|commit|creat|to_[a-z]|I/?O\b)"
_FAILED_WRITE = both(
    either(says(_WRITING), while_doing(_WRITING)),
    unless(raised(
        "AssertionError", "AttributeError", "IndexError", "KeyError", "NameError", "TypeError",
        "ZeroDivisionError", "PicklingError", "KeyboardInterrupt", "FileExistsError",
        "FileNotFoundError", "IsADirectoryError", "PermissionError")),
    unless(symptoms.IS_SYMPTOM))
_MAKING_A_SEMAPHORE = inside("/synchronize.py", "__init__")
_CUDA_MEMORY = says(
    r"(CUDA|HIP) (error: )?out of memory|CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation"
    r"|CU(BLAS|DNN)_STATUS_(ALLOC_FAILED|NOT_INITIALIZED)|CU(FFT|SOLVER_STATUS)_ALLOC_FAILED"
    r"|CL_MEM_OBJECT_ALLOCATION_FAILURE|cuda runtime error \(2\)|cuMemAlloc failed: out of memory"
    r"|Out of memory allocating [\d,]+ bytes \(allocated so far")
_XLA_MEMORY = says(
    r"OOM when allocating tensor"
    r"|(RESOURCE_EXHAUSTED|Resource exhausted): .{0,200}([Oo]ut of memory|alloc|OOM)")
_ON_THE_CPU = says(r"(?i)by allocator (mkl)?cpu|[/:]cpu:\d|Out of memory allocating \d+ bytes")
# Python gives no number for a DLL that an import cannot load, only Windows's translated words.
_SMALL_PAGING_FILE = either(winerror(1455), errno(1455), says(
    r"paging file is too small|Auslagerungsdatei ist zu klein|fichier de pagination est insuffisant"
    r"|archivo de paginación es demasiado|file di paging è troppo piccolo|de paginação é muito"
    r"|Файл подкачки слишком мал|页面文件太小|分頁檔太小|ページング ファイルが小さすぎる"))
# A native library says this, and then ends its process in a way that tells nothing.
NO_MORE_THREADS = (
    "pthread_create failed", "pthread_create() failed", "Thread creation failed", "OMP: Error #34")
_NO_MORE_PROCESSES = either(
    lambda error, _: any(words in error.message for words in NO_MORE_THREADS),
    says(r"[Cc]an't (start|spawn) new thread|(failed to|could not) spawn thread|Cannot fork"
         r"|(^|what\(\):\s+|fork: (retry: )?)Resource temporarily unavailable"),
    both(errno(11), either(
        inside("/subprocess.py", "_execute_child"), inside("/popen_fork.py", "_launch"),
        while_doing(r"fork|spawn|Popen"), says(r"(?i)thread|fork|spawn"))))
# fmt: on

PAGING_FILE = "enlarge Windows's paging file, or let the system manage it; or run fewer tasks"

# fmt: off
PROCESS_LIMIT = Rule(
    "out-of-memory", _NO_MORE_PROCESSES,
    "run fewer tasks at once, or raise the limit on BOINC's processes", told_apart_by="nothing")
DISK_ERROR = Rule(
    "host-incompatible", either(errno(5), winerror(23, 1117)),
    "check the disk that holds BOINC's data folder", None, RESTART_THEN_POSTPONE, "nothing")

RULES = (
    Rule("bad-input", raised("BadInput")),
    Rule("postponed-too-long", raised("Postpone")),
    Rule("shared-memory-full", either(
        both(_NO_SPACE, either(
            says(r"/dev/shm|</torch_|shared memory"), _MAKING_A_SEMAPHORE, _only_shm_is_full)),
        says(r"killed by signal: Bus error|insufficient shared memory|out of shared memory")),
         told_apart_by="nothing"),
    Rule("disk-full", either(
        _NO_SPACE,
        # torch.save hides the errno, and says the same of other failures.
        both(_TORCH_WRITE, _disk_is_full),
        both(_SHORT_WRITE, either(_disk_is_full, _disk_was_not_seen))),
         told_apart_by="nothing"),
    Rule("out-of-memory", _SMALL_PAGING_FILE, PAGING_FILE, told_apart_by="nothing"),
    Rule("gpu-out-of-memory", both(_CUDA_MEMORY, _too_big_for_card),
         "this work does not fit on this card; the project should raise gpu.memory_mb",
         "workunit", FAIL, "nothing"),
    Rule("gpu-out-of-memory", either(_CUDA_MEMORY, both(_XLA_MEMORY, unless(_ON_THE_CPU))),
         told_apart_by="nothing"),
    Rule("out-of-memory", either(
        raised("MemoryError", "_ArrayMemoryError", "ArrowMemoryError"),
        errno(12), winerror(8, 14, 1450), _XLA_MEMORY,
        says(r"DefaultCPUAllocator: (can't allocate|not enough) memory|std::bad_alloc"
             r"|OpenBLAS error: Memory allocation|Unable to allocate .{1,20} for an array"
             r"|Cannot allocate memory|memory allocation of \d+ bytes failed|bad allocation"
             r"|Not enough memory resources|C error: out of memory|Insufficient memory\)")),
         told_apart_by="nothing"),
    PROCESS_LIMIT,
    DISK_ERROR,
    Rule("gpu-unsupported",
         says(r"CUDA_ERROR_UNSUPPORTED_PTX_VERSION|unsupported toolchain|driver on your system is "
              r"too old|driver version is insufficient|cudaErrorInsufficientDriver"
              r"|CUDA_ERROR_INSUFFICIENT_DRIVER"),
         "update the GPU's driver", told_apart_by="nothing"),
    Rule("gpu-unsupported",
         says(r"no kernel image is available|CUDA_ERROR_NO_BINARY_FOR_GPU|invalid value for "
              r"--gpu-architecture|is not compatible with the current PyTorch"),
         "the app was not built for this card: exclude it, until the project ships a build for it",
         "app", told_apart_by="nothing"),
    Rule("bad-environment", says(r"Torch not compiled with CUDA"),
         "the project must pack a CUDA build of torch for this plan class"),
    Rule("gpu-unavailable", either(raised("GpuUnavailable"), says(
        r"CUDA unknown error|forward compatibility was attempted|Found no NVIDIA driver"
        r"|No CUDA GPUs are available|no CUDA-capable device|busy or unavailable"
        r"|CUDA driver initialization failed|CUDA_ERROR_NO_DEVICE|library version mismatch"
        r"|No compatible (CUDA|OpenCL) (device|platform) is available|No visible GPU devices"
        r"|libcuda\.so(\.1)?: cannot open|CUDA_ERROR_SYSTEM_DRIVER_MISMATCH")),
         told_apart_by="nothing"),
    Rule("app-error", says(r"device-side assert triggered|invalid device ordinal")),
    Rule("app-error", says(r"CUDA error: invalid (configuration )?argument"),
         "a kernel was given what it cannot take, such as too large a batch", None, RESTART_ONCE),
    Rule("app-error",
         both(says(r"CUDA error: initialization error"), inside("/worker.py", "_worker_loop")),
         "a loader's workers cannot use the GPU; keep the data on the CPU, or set num_workers=0"),
    Rule("gpu-fault", says(
        r"CUDA error: |CUDA_ERROR_[A-Z]|CU(BLAS|DNN)_STATUS_(EXECUTION_FAILED|INTERNAL_ERROR)"
        r"|c10::(CUDA|Accelerator)Error|launch timed out and was terminated"
        r"|cudaError(IllegalAddress|Launch(Failure|Timeout)|ECC)|cuda runtime error \(\d"
        r"|Error initializing FFT|CUFFT_(INTERNAL_ERROR|EXEC_FAILED)"),
         told_apart_by="message"),
    Rule("host-incompatible", either(winerror(126, 127), says(
        r"(GLIBC|GLIBCXX|CXXABI|GOMP)_[\d.]+' not found|cannot enable executable stack"
        r"|failed to map segment from shared object")),
         told_apart_by="message"),
    Rule("host-incompatible", says(
        r"(built|compiled) (using|with|to use) (AVX|SSE|FMA)|built with baseline optimizations"
        r"|CPU (does not|doesn't) support|required CPU features were not detected"),
         "this computer's CPU is too old for the app: deselect the app for it",
         told_apart_by="nothing"),
    Rule("host-incompatible", either(winerror(225, 577, 1260, 4551), says(
        r"Application Control policy has blocked|blocked by group policy")),
         "let BOINC's data folder run programs, in Smart App Control or the virus scanner",
         told_apart_by="nothing"),
    Rule("host-incompatible", either(winerror(1114), says(r"initialization routine failed")),
         "update Windows and its Visual C++ runtime, or deselect this app for this computer",
         told_apart_by="nothing"),
    Rule("host-incompatible", either(
        says(r"lacks a functioning sem_open"),
        both(_MAKING_A_SEMAPHORE, errno(1, 2, 13, 30, 38)),
        both(inside("multiprocessing/shared_memory.py", "__init__"), errno(1, 13, 30, 38))),
         "let BOINC use /dev/shm; a snap's or a container's confinement may forbid it",
         told_apart_by="nothing"),
    Rule("host-incompatible", either(winerror(206), says(r"AF_UNIX path too long")),
         "move BOINC's data folder to a shorter path", told_apart_by="nothing"),
    Rule("numerical", either(raised("FloatingPointError"), says(
        r"(?i)(coordinate|energy|loss) is nan|returned nan values|contains either `inf`, `nan`"
        r"|but found invalid values:(?s:.{0,4000})\b(nan|inf)\b|gradients .{0,99} is non-finite"
        r"|must not contain infs or NaNs|(had|has) (NaN|Inf) values|\(nan\) encountered in"))),
    Rule("cannot-resume", either(
        raised("CannotResume"),
        says(r"Weights only load failed|PytorchStreamReader failed|RNG state must be a torch"),
        both(inside("torch/serialization.py", "load"),
             either(raised("EOFError", "UnpicklingError", "RuntimeError"), errno(22))))),
    # An earlier one was handled: the last exception comes from the fallback code.
    Rule("bad-environment", raised("ImportError", "ModuleNotFoundError"), last_only=True),
    Rule("bad-environment",
         says(r"error while loading shared libraries|cannot open shared object file")),
    *(Rule("app-error", test, advice) for test, advice in downloads.ADVICE),
    Rule("app-error", says(r"Can't (pickle|get) local object|Cannot serialize socket"),
         "a worker's target cannot be sent to it; define it at the top level of a module"),
    Rule("app-error", both(raised("EOFError"), says(r"when reading a line")),
         "the script waited at a prompt; it must take its answers from arguments or inputs"),
    # Many libraries give no errno. Any failure to write will do, while the disk is seen to be full.
    Rule("disk-full", both(_disk_is_full, _FAILED_WRITE), told_apart_by="nothing"),
)
# fmt: on

OTHERWISE = Rule("app-error", lambda *_: True)
