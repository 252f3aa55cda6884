"""Facts about the machine, and the launcher's own process."""

import contextlib
import ctypes
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path

import psutil

from boincwrap.host.windows import api

NAME = "win32"
CUDA_LIBRARY = "nvcuda.dll"
NVML_LIBRARY = "nvml.dll"
KILL_STATUSES: tuple[int, ...] = (1, 9, 15)  # what Task Manager, os.kill and psutil leave

_NO_ERROR_DIALOGS = 0x8003  # for critical errors, faults and missing files; children inherit it


def decode_client_text(text: bytes) -> str:
    return text.decode("mbcs", "replace")


def encode_client_text(text: str) -> bytes:
    return text.encode("mbcs", "replace")


def take_over_process(on_stop_signal: Callable[[], None], stderr: Path | None) -> None:
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGBREAK):
        signal.signal(number, lambda *_: on_stop_signal())
    api.SetErrorMode(_NO_ERROR_DIALOGS)
    with contextlib.suppress(OSError):
        api.JobObject().add(os.getpid())  # holds a child until it is in its own job; never closed
    with contextlib.suppress(OSError):
        if stderr:  # the client passes no handles
            sys.stderr = open(stderr, "a", 1, "ascii", "backslashreplace")  # noqa: SIM115
            os.dup2(sys.stderr.fileno(), 2)


def process_exists(pid: int) -> bool:
    return psutil.pid_exists(pid)  # true also where access is denied


def oom_kills() -> int:
    """Count none: on Windows an allocation fails instead."""
    return 0


def memory_free() -> int | None:
    return psutil.virtual_memory().available


def cpu_features() -> set[str] | None:
    """Return nothing, because Windows before 2020 denies that any CPU has AVX2."""
    return None


def shm_free() -> int | None:
    return None


def commit_free() -> int | None:
    status = (ctypes.c_uint64 * 8)(64)  # MEMORYSTATUSEX, which starts with its own size
    api.GlobalMemoryStatusEx(status)
    return int(status[4])  # ullAvailPageFile


def own_names() -> list[str]:
    return [os.environ.get(name, "") for name in ("USERNAME", "COMPUTERNAME", "USERDOMAIN")]


def buffer(size: int) -> memoryview:
    """Take ordinary pages, since large ones need a privilege."""
    return memoryview(bytearray(size))


def return_freed_memory() -> None:
    """Do nothing: Windows's heap gives large blocks back by itself."""
