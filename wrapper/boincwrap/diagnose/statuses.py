"""Exit statuses in words: Linux's signals and Windows's NTSTATUS codes, on any host."""

from typing import NamedTuple

# The status of a process that a signal ended is minus the signal's number on Linux.
SIGHUP = -1
SIGINT = -2
SIGQUIT = -3
SIGILL = -4
SIGABRT = -6
SIGBUS = -7
SIGFPE = -8
SIGKILL = -9
SIGSEGV = -11
SIGPIPE = -13
SIGTERM = -15


class Fatality(NamedTuple):
    """An end that the program did not choose: a signal, or an NTSTATUS code."""

    name: str
    kind: str  # the same for one fault on both systems


KILL, ABORT, BUS, ILLEGAL = "kill", "abort", "bus", "illegal instruction"
NO_MEMORY, NO_LIBRARY = "no memory", "no library"

_KNOWN = {
    SIGHUP: Fatality("SIGHUP", KILL),
    SIGINT: Fatality("SIGINT", KILL),
    SIGILL: Fatality("SIGILL", ILLEGAL),
    SIGABRT: Fatality("SIGABRT", ABORT),
    SIGBUS: Fatality("SIGBUS", BUS),
    SIGFPE: Fatality("SIGFPE", "arithmetic"),
    SIGKILL: Fatality("SIGKILL", KILL),
    SIGSEGV: Fatality("SIGSEGV", "bad address"),
    SIGPIPE: Fatality("SIGPIPE", KILL),
    SIGTERM: Fatality("SIGTERM", KILL),
    0x40010004: Fatality("DBG_TERMINATE_PROCESS", KILL),
    0xC000026B: Fatality("STATUS_DLL_INIT_FAILED_LOGOFF", KILL),
    0xC0000005: Fatality("STATUS_ACCESS_VIOLATION", "bad address"),
    0xC0000006: Fatality("STATUS_IN_PAGE_ERROR", "paging"),
    0xC0000017: Fatality("STATUS_NO_MEMORY", NO_MEMORY),
    0xC000001D: Fatality("STATUS_ILLEGAL_INSTRUCTION", ILLEGAL),
    0xC000007B: Fatality("STATUS_INVALID_IMAGE_FORMAT", NO_LIBRARY),
    0xC0000094: Fatality("STATUS_INTEGER_DIVIDE_BY_ZERO", "arithmetic"),
    0xC00000FD: Fatality("STATUS_STACK_OVERFLOW", "bad address"),
    0xC000012D: Fatality("STATUS_COMMITMENT_LIMIT", NO_MEMORY),
    0xC0000135: Fatality("STATUS_DLL_NOT_FOUND", NO_LIBRARY),
    0xC0000139: Fatality("STATUS_ENTRYPOINT_NOT_FOUND", NO_LIBRARY),
    0xC000013A: Fatality("STATUS_CONTROL_C_EXIT", KILL),
    0xC0000142: Fatality("STATUS_DLL_INIT_FAILED", "library start"),
    0xC0000374: Fatality("STATUS_HEAP_CORRUPTION", ABORT),
    0xC0000409: Fatality("STATUS_STACK_BUFFER_OVERRUN", ABORT),
}

# What Windows ends a program with, or refuses to start one with, as it shuts down or logs off.
WINDOWS_SHUTDOWN = (0x40010004, 0xC000013A, 0xC0000142, 0xC000026B)

_NTSTATUS_ERRORS = range(0x80000000, 0xFFFF0001)  # above them lies Windows's exit(-1), exit(-2)...
_EXIT_CODES = 256
_SHELL_OFFSET = 128
_TRUSTED_FROM_SHELL = (SIGILL, SIGABRT, SIGBUS, SIGFPE, SIGKILL, SIGSEGV)


def fatal(status: int | None) -> Fatality | None:
    """Name the signal or fault behind a status. None if the program chose the status itself."""
    if status is None or (status >= 0 and status not in _NTSTATUS_ERRORS and status not in _KNOWN):
        return None
    name = f"signal {-status}" if status < 0 else f"0x{status:08X}"
    return _KNOWN.get(status, Fatality(name, name))


def name(status: int) -> str:
    found = fatal(status)
    return found.name if found else f"status {status}"


def named(name: str) -> int | None:
    """Look up the status of a signal or an NTSTATUS code by its name."""
    return next((status for status, known in _KNOWN.items() if known.name == name), None)


def describe(status: int) -> str:
    """Say how a process ended, in words that follow its name."""
    found = fatal(status)
    if not found:
        return f"exited with status {status}"
    if status > 0 and status in _KNOWN:
        return f"ended with {found.name} (0x{status:08X})"
    return f"was killed by {found.name}" if status < 0 else f"ended with {found.name}"


def of_exit(code: int) -> int:
    """Return the status for an argument of `sys.exit`. A negative one would pass for a signal."""
    return code if code >= 0 else code % _EXIT_CODES or -code


def through_shell(status: int) -> int:
    """Recover the signal that ended a shell's last command, reported as 128 plus its number."""
    signal = _SHELL_OFFSET - status
    return signal if signal in _TRUSTED_FROM_SHELL else status
