"""The small parent of the app, which ends the whole tree when the launcher closes a pipe or dies.

It is a subreaper, so no descendant escapes by `setsid` or by losing its parent. It runs as a
process of its own and imports nothing of ours, which keeps it small.

It writes READY, and reads one marshalled command from stdin. It writes the app's pid, or minus the
errno and the path at fault, and then "pid status" for each process that it collects.
"""

import _signal as signal  # type: ignore[import-not-found]  # `signal` loads much else
import ctypes
import marshal
import os
import select
import sys
import time
from _collections_abc import Callable  # and so does `collections`

READY = b"ready\n"
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_POLL_SECONDS = 0.02
_FIRST_FREE_FD = 3
_READ_BYTES = 4096
_NICE = (19, 10, 0, -10, -16)  # for BOINC's five priorities


def _prctl(option: int, value: int) -> None:
    ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def adopt_orphans() -> None:
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def read_file(path: str) -> bytes:
    """Read a file of /proc or /sys, or return nothing if it cannot be read.

    It is called for each process every second, and `open` makes more system calls.
    """
    try:
        fd = os.open(path, os.O_RDONLY)
        try:
            return b"".join(iter(lambda: os.read(fd, _READ_BYTES), b""))
        finally:
            os.close(fd)
    except OSError:
        return b""


def read_stat(pid: int | str) -> list[bytes]:
    """Read the fields of /proc/PID/stat from the state on, or none if the process has gone."""
    return read_file(f"/proc/{pid}/stat").rpartition(b") ")[2].split()


def end_descendants(tracker_seconds: float, spared: frozenset[int] = frozenset()) -> None:
    """Kill our children until no more fall to us. A child's pid is ours until we collect it.

    Python's resource trackers first get that long to remove the others' shared memory.
    """
    deadline = time.monotonic() + tracker_seconds
    while children := [pid for pid in _children() if pid not in spared]:
        doomed = [pid for pid in children if time.monotonic() >= deadline or not _is_tracker(pid)]
        for pid in children:
            os.kill(pid, signal.SIGKILL if pid in doomed else signal.SIGCONT)
        for pid in doomed:
            os.waitpid(pid, 0)
        if not doomed:
            time.sleep(_POLL_SECONDS)


def _children() -> list[int]:
    own = [b"%d" % os.getpid()]
    return [int(pid) for pid in os.listdir("/proc") if pid.isdigit() and read_stat(pid)[1:2] == own]


def _is_tracker(pid: int) -> bool:
    return b".resource_tracker import main" in read_file(f"/proc/{pid}/cmdline")


def main(clear_shared_memory: Callable[[str], None]) -> None:
    os.setsid()  # away from the client's process group, and any terminal
    _close_inherited_files()
    adopt_orphans()
    woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    # Handlers rather than SIG_IGN, which the app would inherit. systemd signals a whole service.
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    try:
        os.write(1, READY)
        tracker_seconds, shm_record, output, command = marshal.load(sys.stdin.buffer)
    except (BrokenPipeError, EOFError):
        return  # the launcher has died, or has no use for us
    try:
        app = _start(output, *command)
        while 0 not in select.select([0, woken], [], [])[0]:
            os.read(woken, 4096)
            _collect(app)
    except BrokenPipeError:
        pass  # the launcher has died
    finally:
        end_descendants(tracker_seconds)
        clear_shared_memory(shm_record)


def _close_inherited_files() -> None:
    """Close what the client left open for the launcher, so that the app does not get it."""
    os.closerange(_FIRST_FREE_FD, max(map(int, os.listdir("/proc/self/fd"))) + 1)


def _start(
    output: str,
    command: list[str],
    variables: dict[str, str],
    folder: str,
    priority: int | None,
    cores: set[int] | None,
    *paths: str,
) -> int:
    try:
        os.dup2(os.open(output, os.O_WRONLY), 2)
        failure, fail = os.pipe()
        pid = os.fork()
    except OSError as error:  # at the limit of processes or files
        os.write(1, b"-%d\n" % (error.errno or 1))
        sys.exit()
    if pid == 0:
        try:
            _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            os.setpgid(0, 0)  # an app that signals its own group must not reach us
            for number in (signal.SIGPIPE, signal.SIGXFSZ):
                signal.signal(number, signal.SIG_DFL)
            _redirect(*paths)
            if priority is not None:
                _set_priority(priority)
            if cores:
                _pin(cores)
            os.chdir(folder)
            os.execve(command[0], command, variables)
        except OSError as error:
            os.write(fail, b"-%d %s" % (error.errno or 1, os.fsencode(error.filename or "")))
        finally:
            os._exit(127)
    os.close(fail)
    os.write(1, (os.read(failure, 4096) or b"%d" % pid) + b"\n")
    return pid


def _redirect(stdin: str, stdout: str, stderr: str) -> None:
    appending = os.O_WRONLY | os.O_CREAT | os.O_APPEND
    os.dup2(os.open(stdin or os.devnull, os.O_RDONLY), 0)
    os.dup2(os.open(stdout, appending, 0o666) if stdout else 2, 1)
    if stderr:
        os.dup2(os.open(stderr, appending, 0o666), 2)


def _set_priority(priority: int) -> None:
    nice = _NICE[min(priority, len(_NICE) - 1)]
    try:
        os.setpriority(os.PRIO_PROCESS, 0, nice)
        if priority == 0:
            os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
        # With autogroups, nice only ranks us within our own new session.
        with open("/proc/self/autogroup", "w") as autogroup:
            autogroup.write(str(nice))
    except OSError:
        pass  # raising a priority takes a privilege


def _pin(cores: set[int]) -> None:
    try:
        os.sched_setaffinity(0, cores)
    except OSError:
        return  # a core has gone offline, or a sandbox forbids it


def _collect(app: int) -> None:
    ended = []
    try:
        while (found := os.waitpid(-1, os.WNOHANG))[0]:
            ended.append(found)
    except ChildProcessError:
        pass
    # The app comes last: the launcher must first hear of the dead children that it left us.
    for pid, status in sorted(ended, key=lambda found: found[0] == app):
        os.write(1, b"%d %d\n" % (pid, os.waitstatus_to_exitcode(status)))
