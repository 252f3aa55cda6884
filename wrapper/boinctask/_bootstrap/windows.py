"""What stands in for /proc and for signals on Windows."""

from __future__ import annotations

import _thread
import _winapi
import faulthandler
import msvcrt
import os
import signal

from .._wire import DUMP_EVENT, TERMINATE_EVENT

_NO_ERROR_DIALOGS = 0x8003


def open_pipe(address: str) -> int:
    """The address is the launcher's pid and its handle for the pipe."""
    pid, handle = map(int, address.split(":"))
    launcher = _winapi.OpenProcess(_winapi.PROCESS_DUP_HANDLE, False, pid)
    try:
        own = _winapi.DuplicateHandle(
            launcher, handle, _winapi.GetCurrentProcess(), 0, False, _winapi.DUPLICATE_SAME_ACCESS
        )
    finally:
        _winapi.CloseHandle(launcher)
    return msvcrt.open_osfhandle(own, os.O_WRONLY | os.O_NOINHERIT)


def answer_requests(pipe: int) -> None:
    try:
        import ctypes
    except ImportError:  # then the launcher can only kill this process
        return
    kernel32 = ctypes.WinDLL("kernel32")
    kernel32.SetErrorMode(_NO_ERROR_DIALOGS)  # a parent can keep us from inheriting the launcher's
    create = kernel32.CreateEventW
    create.restype = ctypes.c_void_p
    names = [name.format(pid=os.getpid()) for name in (TERMINATE_EVENT, DUMP_EVENT)]
    events = [create(None, False, False, name) for name in names]

    def answer() -> None:
        while True:
            if _winapi.WaitForMultipleObjects(events, False, _winapi.INFINITE) == 0:
                signal.raise_signal(signal.SIGTERM)
            else:
                faulthandler.dump_traceback(pipe)

    if all(events):
        _thread.start_new_thread(answer, ())  # unseen by `threading`, and so by the script
