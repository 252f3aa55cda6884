"""Reports what only a process itself can know: its uncaught exceptions and native faults.

These hooks observe. The script's behaviour, and what Python prints, stay as they were.
"""

from __future__ import annotations

import contextlib
import faulthandler
import linecache
import os
import signal
import sys
from collections.abc import Iterator
from typing import Any

from .. import _task
from .._wire import Error, Frame, Raised
from .imports import after_import
from .patching import around

_MAYBE_THE_HOSTS = (OSError, MemoryError, RuntimeError)
_COMPILER_HOOK = "boinctask._auto.modules"
_MAX_CHAIN = 8
_OUTER_FRAMES, _INNER_FRAMES = 10, 20
_MESSAGE_HEAD, _MESSAGE_TAIL = 1000, 3000  # a remote traceback has its point at the end


def install(is_main: bool) -> None:
    with contextlib.suppress(OSError):
        pipe = _task.open_events()
        faulthandler.enable(pipe)
        if sys.platform == "win32":
            from . import windows

            windows.answer_requests(pipe)
        else:
            # By default this signal is ignored, so it is safe to send to any process.
            faulthandler.register(signal.SIGURG, pipe)
    if not is_main:
        _watch_excepthook()
    after_import("threading", _watch_threads)
    after_import("multiprocessing.process", _watch_workers)
    _watch_ignored_exceptions()


def report(role: str, name: str, error: BaseException) -> None:
    assert _task.grant
    chain = tuple(_describe(link) for link in _chain(error))
    _task.emit(
        Raised(os.getpid(), role, name, chain, _free(_task.grant.checkpoint_dir), _free("/dev/shm"))
    )


def _chain(error: BaseException) -> Iterator[BaseException]:
    waiting = [error]
    seen: set[int] = set()
    while waiting and len(seen) < _MAX_CHAIN:
        link = waiting.pop(0)
        if id(link) in seen:
            continue
        seen.add(id(link))
        yield link
        if "BaseExceptionGroup" in (base.__name__ for base in type(link).__mro__):
            waiting.extend(getattr(link, "exceptions", ()))
        earlier = link.__cause__ if link.__suppress_context__ else link.__context__
        if earlier is not None:
            waiting.append(earlier)


def _describe(error: BaseException) -> Error:
    types = tuple(
        kind.__qualname__
        if kind.__module__ in ("builtins", "__main__", "__mp_main__")
        else f"{kind.__module__}.{kind.__qualname__}"
        for kind in type(error).__mro__[:-1]
    )
    try:
        message = str(error)
    except Exception:
        message = "(its __str__ failed)"
    if len(message) > _MESSAGE_HEAD + _MESSAGE_TAIL:
        message = f"{message[:_MESSAGE_HEAD]}\n...\n{message[-_MESSAGE_TAIL:]}"
    frames = list(_frames(error))
    del frames[_OUTER_FRAMES:-_INNER_FRAMES]
    return Error(types, message, tuple(frames))


def _frames(error: BaseException) -> Iterator[Frame]:
    entry = error.__traceback__
    while entry:
        code, line = entry.tb_frame.f_code, entry.tb_lineno or 0
        if not _only_passes_calls_on(entry.tb_frame.f_globals):
            source = linecache.getline(code.co_filename, line).strip()[:200]
            yield Frame(code.co_filename, line, code.co_name, source)
        entry = entry.tb_next


def _only_passes_calls_on(module: dict[str, Any]) -> bool:
    """Tell whether these are the globals of one of our hooks, whose frames would mislead."""
    return module.get("__package__") == __package__ or module.get("__name__") == _COMPILER_HOOK


def _free(path: str) -> int:
    if sys.platform == "win32":
        return -1  # the launcher's own measure, a moment later, will do
    try:
        found = os.statvfs(path)
    except OSError:
        return -1
    out_of_inodes = found.f_files and not found.f_favail
    return 0 if out_of_inodes else found.f_bavail * found.f_frsize


def _watch_excepthook() -> None:
    @around(sys, "excepthook")
    def _(show: Any, kind: Any, error: BaseException, traceback: Any) -> None:
        report("worker", os.path.basename(sys.argv[0]), error)
        show(kind, error, traceback)


def _watch_ignored_exceptions() -> None:
    """Watch those that Python only prints: in a `__del__`, a finalizer or an exit handler."""

    @around(sys, "unraisablehook", to_the_last=True)
    def _(show: Any, args: Any) -> None:
        if isinstance(args.exc_value, _MAYBE_THE_HOSTS):
            report("ignored", "a finalizer or an exit handler", args.exc_value)
        show(args)


def _watch_threads(threading: Any) -> None:
    @around(threading, "excepthook")
    def _(show: Any, args: Any) -> None:
        if isinstance(args.exc_value, Exception):
            report("thread", getattr(args.thread, "name", "a thread"), args.exc_value)
        show(args)


def _watch_workers(module: Any) -> None:
    @around(module.BaseProcess, "_bootstrap")
    def _(bootstrap: Any, process: Any, *args: Any, **kwargs: Any) -> Any:
        # On the instance, since subclasses override run() and _bootstrap swallows what it raises.
        @around(process, "run")
        def _(run: Any) -> None:
            try:
                run()
            except Exception as error:
                report("worker", process.name, error)
                raise

        return bootstrap(process, *args, **kwargs)
