"""Keeps a suspension from counting against the time-outs of the standard library's waits.

The clock runs on while the task stands still. A script that takes `queue.Empty` for the end of its
work would then stop early, and exit with 0. In a task that is never suspended nothing changes.
"""

from __future__ import annotations

import time
import types
from collections.abc import Callable
from typing import Any

from .._task import board
from .._wire import SUSPENDED
from .imports import after_import
from .patching import around

_suspended_before = board[SUSPENDED]


def install() -> None:
    after_import("asyncio.base_events", _in_asyncio)
    after_import("concurrent.futures._base", _in_futures)
    after_import("multiprocessing.connection", _in_connections)
    after_import("multiprocessing.process", _in_processes)
    after_import("multiprocessing.queues", _in_shared_queues)
    after_import("multiprocessing.synchronize", _in_shared_events)
    after_import("queue", _in_queues)
    after_import("subprocess", _in_subprocesses)
    after_import("threading", _in_threads)


def _running_time() -> float:
    """Read `time.monotonic`, less the time for which this process has been suspended."""
    return time.monotonic() - (board[SUSPENDED] - _suspended_before)


# A wait that checks its module's clock when it wakes only needs ours. The others are repeated.


def _in_asyncio(module: Any) -> None:
    module.BaseEventLoop.time = lambda _: _running_time()


def _in_futures(module: Any) -> None:
    module.time = types.SimpleNamespace(**vars(time) | {"monotonic": _running_time})
    _repeat(module.Future, "result", timeout_at=1, error=module.TimeoutError)
    _repeat(module.Future, "exception", timeout_at=1, error=module.TimeoutError)


def _in_connections(module: Any) -> None:
    _repeat(module, "wait", timeout_at=1)


def _in_processes(module: Any) -> None:
    _repeat(module.BaseProcess, "join", timeout_at=1)


def _in_shared_queues(module: Any) -> None:
    _repeat(module.Queue, "get", timeout_at=2, error=module.Empty)
    _repeat(module.Queue, "put", timeout_at=3, error=module.Full)
    _repeat(module.JoinableQueue, "put", timeout_at=3, error=module.Full)


def _in_shared_events(module: Any) -> None:
    _repeat(module.Event, "wait", timeout_at=1)


def _in_queues(module: Any) -> None:
    module.time = _running_time


def _in_subprocesses(module: Any) -> None:
    module._time = _running_time
    _repeat(module.Popen, "wait", timeout_at=1, error=module.TimeoutExpired)  # for Windows


def _in_threads(module: Any) -> None:
    module._time = _running_time
    _repeat(module.Event, "wait", timeout_at=1)
    _repeat(module.Thread, "join", timeout_at=1)


def _repeat(owner: Any, name: str, timeout_at: int, error: Any = ()) -> None:
    """Have a wait that a suspension cut short go on for the rest of its time-out.

    The time-out is its last argument, at that position. When it runs out, the wait raises `error`,
    or if none is given, returns something false.
    """

    @around(owner, name)
    def _(wait: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        timeout = args[timeout_at] if len(args) > timeout_at else kwargs.get("timeout")
        while timeout is not None:
            started, suspended = _running_time(), board[SUSPENDED]
            try:
                result = wait(*args, **kwargs)
            except error:
                if not (timeout := _rest_of(timeout, started, suspended)):
                    raise
            else:
                if error or result or not (timeout := _rest_of(timeout, started, suspended)):
                    return result
            args, kwargs = args[:timeout_at], kwargs | {"timeout": timeout}
        return wait(*args, **kwargs)


def _rest_of(timeout: float, started: float, suspended: float) -> float:
    """Return the part of a time-out that suspensions have taken since the wait started."""
    if board[SUSPENDED] == suspended:
        return 0
    return max(timeout - (_running_time() - started), 0)
