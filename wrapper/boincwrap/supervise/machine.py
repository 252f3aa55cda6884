"""One attempt as a state machine: (state, event) -> (state, actions). No I/O, no clock.

    WORKING -> RETURNED -> FINISHED -> LINGERING -> ENDING -> OVER      when all goes well
       any of those four -> LEAVING -> ENDING     asked to stop, failed, or at its time limit
       any of those four -> DUMPING -> ENDING     hung

The first four last as long as the app shows signs of life, and the next two have a timer. A stop is
obeyed in all of them. On the way the state gathers an `Ending`, which `ending.py` judges.
"""

from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, NamedTuple

from boincwrap.diagnose import statuses
from boincwrap.supervise.ending import Ending, OutputState, Reason, Stage

_SAVED_EXIT_SECONDS = 1  # for `finally` blocks, once the script has saved and stopped
_FAILED_EXIT_SECONDS = 5  # the same once it has failed, when threads may hold it for ever
_DUMP_SECONDS = 30
_DONE_IDLE_SECONDS = 30  # for a script that provably has nothing left to do
# A process that was left behind may compute for ever. It gets this many times the patience.
_BUSY_LEFTOVER_PATIENCES = 4


class Phase(Enum):
    WORKING = auto()  # the entrypoint runs
    RETURNED = auto()  # Python waits for threads, and runs exit handlers
    FINISHED = auto()  # Python takes itself down
    LINGERING = auto()  # the main process has exited; children may still be at work
    LEAVING = auto()  # it has a short time to exit
    DUMPING = auto()  # it has hung, and its stacks are being collected
    ENDING = auto()  # the tree is being killed, and its last reports are being read
    OVER = auto()


WINDING_DOWN = (Phase.RETURNED, Phase.FINISHED, Phase.LINGERING)


class Terms(NamedTuple):
    """What is fixed for the attempt. Times are in seconds."""

    patience: float
    quit_seconds: float
    time_limit: float = 0  # a step that has one is not watched for hangs
    waits_for_children: bool = True  # if not, only for those that have an output open


@dataclass(frozen=True)
class Situation:
    phase: Phase = Phase.WORKING
    is_suspended: bool = False
    threads_are_blocked: bool = False
    ending: Ending = Ending()


# Events.


class Plain(Enum):
    """The events that carry nothing."""

    STARTED = auto()
    SUSPEND = auto()
    RESUME = auto()
    QUIT = auto()
    ABORT = auto()
    SAVED_AND_STOPPED = auto()
    THREADS_BLOCKED = auto()  # each of the script's threads waits for another, with no time-out
    TIME_UP = auto()
    STACKS_DUMPED = auto()


@dataclass(frozen=True)
class EntrypointEnded:
    status: int


@dataclass(frozen=True)
class Finished:
    """The exit handlers have run, and the script has no output open."""

    has_open_files: bool = False  # others


@dataclass(frozen=True)
class MainExited:
    status: int


@dataclass(frozen=True)
class SignalHandled:
    status: int  # that the signal would have left


@dataclass(frozen=True)
class Spoiled:
    end_now: bool


@dataclass(frozen=True)
class Looked:
    """A look at the tree. Only `quiet_seconds` is measured while the entrypoint runs."""

    quiet_seconds: float  # with no sign of life
    unchanged_seconds: float = 0  # with no change to the outputs
    has_children: bool = False
    outputs: OutputState = OutputState.WHOLE


@dataclass(frozen=True)
class TreeEnded:
    output_is_missing: bool
    disk_is_full: bool


Event = (
    Plain | EntrypointEnded | Finished | MainExited | SignalHandled | Spoiled | Looked | TreeEnded
)


# Actions.


class Do(Enum):
    """The actions that carry nothing."""

    SUSPEND = auto()
    RESUME = auto()
    ASK_TO_STOP = auto()
    TERMINATE = auto()
    DUMP_STACKS = auto()  # answered by STACKS_DUMPED
    END_TREE = auto()  # answered by TreeEnded


@dataclass(frozen=True)
class Allow:
    """Send TIME_UP after this much running time, unless it is due sooner already."""

    seconds: float


@dataclass(frozen=True)
class Conclude:
    ending: Ending


Action = Do | Allow | Conclude
Transition = tuple[Situation, list[Action]]


def advance(now: Situation, event: Event, terms: Terms) -> Transition:
    """Return the next state, and what must be done on the way there."""
    if now.phase is Phase.OVER:
        return now, []
    now = _record(now, event)
    if now.phase is Phase.ENDING:
        if isinstance(event, TreeEnded):
            return replace(now, phase=Phase.OVER), [Conclude(now.ending)]
        return now, []
    match event:
        case Plain.STARTED if terms.time_limit:
            return now, [Allow(terms.time_limit)]
        case Plain.SUSPEND if not now.is_suspended and not now.ending.was_asked_to_stop:
            return replace(now, is_suspended=True), [Do.SUSPEND]
        case Plain.RESUME if now.is_suspended:
            return replace(now, is_suspended=False), [Do.RESUME]
        case Plain.QUIT if not now.ending.was_asked_to_stop:
            return _after_quit(_with(now, was_asked_to_stop=True), terms)
        case Plain.ABORT:
            return _end(_with(now, was_asked_to_stop=True), Reason.EXITED)
        case Spoiled(end_now=True):
            return _end(now, Reason.SPOILED)
        case _ if now.phase is Phase.DUMPING:
            return _while_dumping(now, event)
        case _ if now.phase is Phase.LEAVING:
            return _while_leaving(now, event)
    return _while_watched(now, event, terms)


def _record(now: Situation, event: Event) -> Situation:
    """Enter what an event tells into the ending. A report counts even if it is read late."""
    ending = now.ending
    match event:
        case EntrypointEnded(0) if ending.stage is Stage.RUNNING:
            return _with(now, stage=Stage.RETURNED)
        case EntrypointEnded(status) if status:
            return _with(now, stage=Stage.FAILED, status=ending.status or status)
        case Finished() if ending.stage is Stage.RETURNED:
            return _with(now, stage=Stage.FINISHED)
        case MainExited(status) if now.phase is not Phase.ENDING:  # then it is our own doing
            # A failed entrypoint's status stands, though Linux makes 0 of `sys.exit(256)`.
            return _with(now, status=status or ending.status or 0)
        case SignalHandled(status):
            return _with(now, signal=ending.signal or status)
        case Plain.SAVED_AND_STOPPED if not ending.was_asked_to_stop:
            return _with(now, signal=ending.signal or statuses.SIGTERM)
        case Spoiled():
            return _with(now, is_spoiled=True)
        case Plain.THREADS_BLOCKED:
            return replace(now, threads_are_blocked=True)
        case TreeEnded(output_is_missing, disk_is_full) if now.phase is Phase.ENDING:
            if output_is_missing and ending.outputs is not OutputState.OPEN:
                now = _with(now, outputs=OutputState.MISSING)
            return _with(now, disk_is_full=disk_is_full)
    return now


def _after_quit(now: Situation, terms: Terms) -> Transition:
    if now.phase in (Phase.LINGERING, Phase.DUMPING):  # nobody is there to save anything
        return _end(now, Reason.EXITED)
    actions: list[Action] = [Do.RESUME] if now.is_suspended else []
    actions += [Do.ASK_TO_STOP, Allow(terms.quit_seconds)]
    return replace(now, phase=Phase.LEAVING, is_suspended=False), actions


def _while_watched(now: Situation, event: Event, terms: Terms) -> Transition:
    stage, status = now.ending.stage, now.ending.status
    match event:
        case MainExited():
            may_succeed = status == 0 or (statuses.fatal(status) and stage is Stage.FINISHED)
            if may_succeed and stage is not Stage.FAILED and now.ending.signal is None:
                return replace(now, phase=Phase.LINGERING), []
            return _end(now, Reason.EXITED)
        case Plain.TIME_UP if now.phase is Phase.LINGERING:
            return _end(_with(now, reached_time_limit=True), Reason.OVERDUE)
        case Plain.TIME_UP:
            now = replace(_with(now, reached_time_limit=True), phase=Phase.LEAVING)
            return now, [Do.TERMINATE, Allow(_FAILED_EXIT_SECONDS)]
        case Looked():
            return _after_look(now, event, terms)
        case _ if now.phase is Phase.LINGERING:
            return now, []
        case Plain.SAVED_AND_STOPPED:
            return replace(now, phase=Phase.LEAVING), [Allow(_SAVED_EXIT_SECONDS)]
        case EntrypointEnded() if stage is Stage.FAILED:
            return replace(now, phase=Phase.LEAVING), [Allow(_FAILED_EXIT_SECONDS)]
        case EntrypointEnded() if stage is Stage.RETURNED:
            return replace(now, phase=Phase.RETURNED), []
        case Finished() if stage is Stage.FINISHED:
            return replace(now, phase=Phase.FINISHED), []
    return now, []


def _after_look(now: Situation, look: Looked, terms: Terms) -> Transition:
    is_stalled = look.quiet_seconds >= terms.patience and not terms.time_limit
    if now.phase is not Phase.WORKING:
        seen = _with(now, outputs=look.outputs)
        if now.phase is Phase.LINGERING and not _must_wait_for_children(look, terms):
            return _end(seen, Reason.EXITED)
        if look.outputs is OutputState.WHOLE and _will_write_no_more(now, look, terms):
            return _end(seen, Reason.IDLE)
        if is_stalled:
            now = seen
    if is_stalled:
        now = replace(_with(now, reason=Reason.HUNG), phase=Phase.DUMPING)
        return now, [Do.DUMP_STACKS, Allow(_DUMP_SECONDS)]
    return now, []


def _must_wait_for_children(look: Looked, terms: Terms) -> bool:
    return look.has_children and (terms.waits_for_children or look.outputs is OutputState.OPEN)


def _will_write_no_more(now: Situation, look: Looked, terms: Terms) -> bool:
    """Tell whether a script that has returned, and has its outputs whole, only fails to exit."""
    shortly = min(_DONE_IDLE_SECONDS, terms.patience)
    if look.quiet_seconds >= terms.patience:
        return True
    if now.phase is Phase.RETURNED:
        # A thread that only sleeps may yet wake up and write, so it gets all the patience.
        return now.threads_are_blocked and look.quiet_seconds >= shortly
    if now.phase is Phase.FINISHED and not look.has_children and look.quiet_seconds >= shortly:
        return True
    return look.unchanged_seconds >= _BUSY_LEFTOVER_PATIENCES * terms.patience


def _while_leaving(now: Situation, event: Event) -> Transition:
    has_saved = now.ending.reason is Reason.IDLE
    match event:
        case MainExited():
            return _end(now, Reason.EXITED)
        case Plain.SAVED_AND_STOPPED:
            return _with(now, reason=Reason.IDLE), [Allow(_SAVED_EXIT_SECONDS)]
        case Finished(has_open_files=False) if has_saved:
            return _end(now, Reason.IDLE)  # with torch, Python's own exit would take a second
        case EntrypointEnded(status) if status:
            return now, [Allow(_FAILED_EXIT_SECONDS)]
        case Plain.TIME_UP:
            return _end(now, Reason.IDLE if has_saved else Reason.OVERDUE)
    return now, []


def _while_dumping(now: Situation, event: Event) -> Transition:
    if event in (Plain.STACKS_DUMPED, Plain.TIME_UP):
        return _end(now, Reason.HUNG)
    return now, []


def _end(now: Situation, reason: Reason) -> Transition:
    return replace(_with(now, reason=reason), phase=Phase.ENDING), [Do.END_TREE]


def _with(now: Situation, **facts: Any) -> Situation:
    return replace(now, ending=replace(now.ending, **facts))
