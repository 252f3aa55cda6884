"""The part of the thread budget that variables cannot carry: workers, forks and torch's pools."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from typing import Any

from .._wire import Grant
from .imports import after_import

# A library that is loaded before a fork has already read its variable.
_NATIVE_POOLS = re.compile(r"/lib(\w*openblas|mkl_rt|blis|gomp|i?omp)[^/\n]*\.so[.\d]*$")
_NATIVE_SETTERS = (
    "openblas_set_num_threads",
    "openblas_set_num_threads64_",
    "scipy_openblas_set_num_threads",
    "scipy_openblas_set_num_threads64_",
    "MKL_Set_Num_Threads",
    "bli_thread_set_num_threads",
    "omp_set_num_threads",
)


def install(grant: Grant, is_main: bool) -> None:
    limits = _Limits(grant)
    if not is_main:
        limits.become_worker()
    elif sys.platform != "win32":
        os.register_at_fork(after_in_child=limits.after_fork)
    after_import("torch", limits.limit_torch)


class _Limits:
    def __init__(self, grant: Grant) -> None:
        self._grant = grant
        self._threads = grant.threads

    def become_worker(self) -> None:
        self._threads = self._grant.worker_threads
        for name in self._grant.thread_variables:
            chosen_by_app = os.environ.get(name) != str(self._grant.threads)
            # Once numba is loaded it raises if its variable changes.
            frozen = name == "NUMBA_NUM_THREADS" and "numba" in sys.modules
            if not chosen_by_app and not frozen:
                os.environ[name] = str(self._threads)

    def after_fork(self) -> None:
        if self._threads == self._grant.worker_threads:
            return
        self.become_worker()
        if "OMP_NUM_THREADS" not in self._grant.thread_variables:
            return  # app.toml has taken charge
        _limit_native_pools(self._threads)
        # Not only thrift: with GNU OpenMP, a forked child that uses the parent's pool hangs.
        for name in ("torch", "numexpr", "numba"):
            with contextlib.suppress(KeyError, AttributeError, ValueError):
                sys.modules[name].set_num_threads(self._threads)

    def limit_torch(self, torch: Any) -> None:
        """No variable sizes torch's inter-op pool."""
        if hasattr(torch, "set_num_interop_threads"):
            torch.set_num_interop_threads(self._threads)
            # torch raises at a second call, which must not break a script that makes its own.
            torch.set_num_interop_threads = lambda count: None


def _limit_native_pools(threads: int) -> None:
    try:
        with open("/proc/self/maps", errors="surrogateescape") as maps:
            paths = {line[line.index("/") : -1] for line in maps if _NATIVE_POOLS.search(line)}
    except OSError:
        return
    if not paths:
        return
    import ctypes

    for path in paths:
        with contextlib.suppress(OSError):
            library = ctypes.CDLL(path)
            for name in _NATIVE_SETTERS:
                if hasattr(library, name):
                    getattr(library, name)(ctypes.c_long(threads))
