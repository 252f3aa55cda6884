"""Facts about the machine, and the launcher's own process."""

import contextlib
import ctypes
import functools
import mmap
import os
import pwd
import re
import signal
from collections.abc import Callable
from pathlib import Path

from boincwrap.host.posix import guardian

NAME = "linux"
CUDA_LIBRARY = "libcuda.so.1"
NVML_LIBRARY = "libnvidia-ml.so.1"
KILL_STATUSES: tuple[int, ...] = ()  # a kill always shows as a signal

_HUGE_PAGE_BYTES = 2 << 20

decode_client_text = os.fsdecode
encode_client_text = os.fsencode


def take_over_process(on_stop_signal: Callable[[], None], stderr: Path | None) -> None:
    """Catch the stop signals, and adopt orphans. The client has already redirected stderr."""
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: on_stop_signal())
    guardian.adopt_orphans()  # should a guardian be killed, its tree falls to us


def process_exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        return True
    return guardian.read_stat(pid)[:1] != [b"Z"]


def oom_kills() -> int:
    """Read the count of our own cgroup, so that another program's kill is not taken for ours.

    Without one, read the whole system's. Each takes in the kills for any limit.
    """
    for path in (*_cgroup_counters(), "/proc/vmstat"):
        if found := re.search(rb"\noom_kill (\d+)", guardian.read_file(path)):
            return int(found[1])
    return 0


@functools.cache
def _cgroup_counters() -> list[str]:
    counters = []
    for line in os.fsdecode(guardian.read_file("/proc/self/cgroup")).splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers == "memory":  # version 1
            counters.append(f"/sys/fs/cgroup/memory{group}/memory.oom_control")
        elif not controllers:
            counters.append(f"/sys/fs/cgroup{group}/memory.events.local")
    return counters


def memory_free() -> int | None:
    with contextlib.suppress(OSError):
        if found := re.search(rb"MemAvailable: *(\d+) kB", Path("/proc/meminfo").read_bytes()):
            return int(found[1]) * 1024
    return None


def cpu_features() -> set[str] | None:
    with contextlib.suppress(OSError), open("/proc/cpuinfo", errors="replace") as lines:
        return next((set(line.split()[2:]) for line in lines if line.startswith("flags")), None)
    return None


def shm_free() -> int | None:
    with contextlib.suppress(OSError):
        found = os.statvfs("/dev/shm")
        return found.f_bavail * found.f_frsize
    return None


def commit_free() -> int | None:
    """Return no limit, because Linux overcommits."""
    return None


def own_names() -> list[str]:
    names = [os.uname().nodename, os.uname().nodename.partition(".")[0]]
    with contextlib.suppress(KeyError):
        names.append(pwd.getpwuid(os.getuid()).pw_name)
    return names


def buffer(size: int) -> memoryview:
    if size < _HUGE_PAGE_BYTES:
        return memoryview(bytearray(size))
    pages = mmap.mmap(-1, -(-size // _HUGE_PAGE_BYTES) * _HUGE_PAGE_BYTES, mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):  # it is only advice
        pages.madvise(mmap.MADV_HUGEPAGE)
    return memoryview(pages)[:size]


def return_freed_memory() -> None:
    """Trim the heap, or glibc keeps what the unpacking took for the rest of the task."""
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
