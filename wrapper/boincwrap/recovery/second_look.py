"""After a failure, sees what the disk has to add to the diagnosis."""

from dataclasses import replace

from boincwrap import files
from boincwrap.diagnose.causes import POSTPONE, RESTART, RESTART_ONCE, Diagnosis
from boincwrap.diagnose.diagnosis import finding
from boincwrap.formats import layout
from boincwrap.recovery.own_faults import SCANNER_ADVICE, explain
from boincwrap.store.preflight import NoRoom
from boincwrap.store.provider import Provider
from boincwrap.task import admission
from boincwrap.task.context import Task
from boincwrap.task.ledger import Ledger

# A file of the environment that changed under the script can cause any of these.
_MAYBE_DAMAGE = ("bad-environment", "crash", "app-error", "host-incompatible")
_UNFINISHED_CHECKPOINT = layout.CHECKPOINTS / "partial"  # left by a script that was ended in a save


def reconsider(diagnosis: Diagnosis, task: Task, ledger: Ledger, store: Provider) -> Diagnosis:
    """Make room after a full disk, or look for damage to the environment, and say what is found."""
    try:
        if diagnosis.cause.name == "disk-full":
            return _after_making_room(diagnosis, task, ledger, store)
        if diagnosis.cause.name in _MAYBE_DAMAGE:
            return _after_checking_environment(diagnosis, task, ledger, store)
    except NoRoom:
        pass  # for a repair; the next preflight will say so
    except Exception as error:  # such as a damaged layer, which then is the better explanation
        return replace(explain(error), symptom=diagnosis.detail)
    return diagnosis


def _after_making_room(
    diagnosis: Diagnosis, task: Task, ledger: Ledger, store: Provider
) -> Diagnosis:
    for name in (layout.RESERVE, layout.TMP, _UNFINISHED_CHECKPOINT):
        files.remove(task.slot / name)
    if diagnosis.response == POSTPONE:  # the preflight has just tried
        return diagnosis
    try:
        store.make_room([admission.slot_need(task, ledger)])
    except NoRoom as error:
        return replace(diagnosis, detail=f"{error}, after {diagnosis.detail}", response=POSTPONE)
    return diagnosis


def _after_checking_environment(
    diagnosis: Diagnosis, task: Task, ledger: Ledger, store: Provider
) -> Diagnosis:
    max_restarts = task.job.limits.max_restarts
    if not store.is_in_use:
        return diagnosis
    if len(ledger.state.history.restarted) < max(max_restarts, 1):
        repaired = store.provide(thorough=diagnosis.cause.name != "app-error")
        if not store.was_repaired_since_use():
            return diagnosis
        ledger.note_repairs(repaired)
        detail = (
            f"{repaired[0] if repaired else 'a file'} of the environment was changed or deleted"
        )
    elif diagnosis.cause.name == "bad-environment" and (missing := store.missing_files()):
        detail = f"{missing[0]} of the environment is removed each time that it is unpacked"
    else:  # with no restart left, an app that changes its own environment gets its own error
        return diagnosis
    response = RESTART if max_restarts else RESTART_ONCE
    found = finding("bad-environment", detail, "changed", SCANNER_ADVICE, "host", response)
    return replace(found, symptom=diagnosis.detail, traceback=diagnosis.traceback)
