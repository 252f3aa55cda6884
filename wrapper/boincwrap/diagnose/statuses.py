"""Exit statuses in words: Linux's signals and Windows's NTSTATUS codes, on any host."""

from typing import NamedTuple


class Status(NamedTuple):
    name: str
    kind: str  # the same for one fault on both systems


KILL, ABORT, BUS, ILLEGAL = "kill", "abort", "bus", "illegal instruction"
NO_MEMORY, NO_LIBRARY = "no memory", "no library"

_KNOWN = {
    -1: Status("SIGHUP", KILL),
    -2: Status("SIGINT", KILL),
    -4: Status("SIGILL", ILLEGAL),
    -6: Status("SIGABRT", ABORT),
    -7: Status("SIGBUS", BUS),
    -8: Status("SIGFPE", "arithmetic"),
    -9: Status("SIGKILL", KILL),
    -11: Status("SIGSEGV", "bad address"),
    -13: Status("SIGPIPE", KILL),
    -15: Status("SIGTERM", KILL),
    0xC0000005: Status("STATUS_ACCESS_VIOLATION", "bad address"),
    0xC0000006: Status("STATUS_IN_PAGE_ERROR", "paging"),
    0xC0000017: Status("STATUS_NO_MEMORY", NO_MEMORY),
    0xC000001D: Status("STATUS_ILLEGAL_INSTRUCTION", ILLEGAL),
    0xC000007B: Status("STATUS_INVALID_IMAGE_FORMAT", NO_LIBRARY),
    0xC0000094: Status("STATUS_INTEGER_DIVIDE_BY_ZERO", "arithmetic"),
    0xC00000FD: Status("STATUS_STACK_OVERFLOW", "bad address"),
    0xC000012D: Status("STATUS_COMMITMENT_LIMIT", NO_MEMORY),
    0xC0000135: Status("STATUS_DLL_NOT_FOUND", NO_LIBRARY),
    0xC0000139: Status("STATUS_ENTRYPOINT_NOT_FOUND", NO_LIBRARY),
    0xC000013A: Status("STATUS_CONTROL_C_EXIT", KILL),
    0xC0000142: Status("STATUS_DLL_INIT_FAILED", "library start"),
    0xC0000374: Status("STATUS_HEAP_CORRUPTION", ABORT),
    0xC0000409: Status("STATUS_STACK_BUFFER_OVERRUN", ABORT),
}


def fatal(status: int | None) -> Status | None:
    """None for a status that the program chose itself."""
    if status is None or 0 <= status < 0x80000000 or status > 0xFFFF0000:  # exit(-1) on Windows
        return None
    name = f"signal {-status}" if status < 0 else f"0x{status:08X}"
    return _KNOWN.get(status, Status(name, name))


def describe(status: int) -> str:
    found = fatal(status)
    if not found:
        return f"exited with status {status}"
    if status > 0 and status in _KNOWN:
        return f"ended with {found.name} (0x{status:08X})"
    return f"was killed by {found.name}" if status < 0 else f"ended with {found.name}"


def through_shell(status: int) -> int:
    """A shell reports a fatal signal in its last command as 128 plus the number."""
    return 128 - status if 128 - status in (-4, -6, -7, -8, -9, -11) else status
