"""What an exception in the launcher itself means."""

import errno
from dataclasses import replace

from boincwrap.diagnose.causes import POSTPONE, RESTART_THEN_POSTPONE, Diagnosis
from boincwrap.diagnose.diagnosis import finding
from boincwrap.diagnose.rules import PROCESS_LIMIT
from boincwrap.formats.layer import BadLayer
from boincwrap.store.installed import KeepsVanishing, PathTooLong
from boincwrap.store.locks import StoreBusy
from boincwrap.store.preflight import NoRoom
from boincwrap.task.failure import Failure

SCANNER_ADVICE = "exclude BOINC's data folder from the virus scanner, and check the disk"
_NO_SPACE = (errno.ENOSPC, errno.EDQUOT)
_UNWRITABLE = (errno.EROFS, errno.EACCES, errno.EPERM, errno.EIO)
_EXHAUSTED = (errno.ENOMEM, errno.ENFILE)
_NO_THREAD = "can't start new thread"  # Python's RuntimeError has no errno


def explain(error: Exception) -> Diagnosis:
    """Find the cause of an exception. It is the launcher's fault only if nothing else fits."""
    number = error.errno if isinstance(error, OSError) else None
    if isinstance(error, Failure):
        return error.diagnosis
    if isinstance(error, NoRoom):
        return finding("disk-full", str(error), error.setting, error.advice, response=POSTPONE)
    if isinstance(error, StoreBusy):
        advice = "resume or abort this project's other tasks, or restart BOINC"
        return finding("host-incompatible", str(error), "store busy", advice, response=POSTPONE)
    if number in _NO_SPACE:
        return finding("disk-full", f"the launcher could not write: {error}")
    if isinstance(error, BadLayer):
        advice = "reset the project, so that its files are downloaded again"
        return finding("bad-environment", str(error), "layer", advice, "host")
    if isinstance(error, KeepsVanishing):
        return finding("bad-environment", str(error), "removed", SCANNER_ADVICE, "host", POSTPONE)
    if isinstance(error, PathTooLong) or number == errno.ENAMETOOLONG:
        advice = "move BOINC's data folder to a shorter path"
        return finding("host-incompatible", str(error), "path", advice)
    if number in _UNWRITABLE:
        advice = "check the disk, and that BOINC may write and run programs in its data folder"
        detail = f"the launcher was refused: {error}"
        return finding("host-incompatible", detail, number, advice, response=RESTART_THEN_POSTPONE)
    if number == errno.EAGAIN or (isinstance(error, RuntimeError) and _NO_THREAD in str(error)):
        detail = f"the launcher could not start a process or a thread: {error}"
        return finding("out-of-memory", detail, advice=PROCESS_LIMIT.advice)
    if isinstance(error, MemoryError) or number in _EXHAUSTED:
        return finding("out-of-memory", f"the launcher ran out of memory or open files: {error!r}")
    return wrapper_error(error)


def damaged_slot(detail: str) -> Diagnosis:
    """Blame the host for a file that the client writes, and will write again at the next launch."""
    advice = "check that the disk which holds BOINC's data folder is sound, and has room"
    return finding("host-incompatible", detail, "slot", advice, response=POSTPONE)


def wrapper_error(error: BaseException) -> Diagnosis:
    """Blame the launcher, and keep the traceback for its maintainers."""
    import traceback  # a healthy launch never loads it

    place = traceback.extract_tb(error.__traceback__)[-1].name
    found = finding("wrapper-error", repr(error), (type(error).__name__, place))
    return replace(found, traceback="".join(traceback.format_exception(error)))
