"""A task's life, from one start of the main program to its exit.

A task succeeds when every step has had the verdict of success (`supervise/ending.py` has the rule)
and the outputs are delivered. After a failure it restarts, is postponed or fails for good, as
`recovery/policy.py` decides. When the client asks it to stop, it leaves in any phase.
"""

import contextlib
import time
from pathlib import Path

from boincwrap import kinds
from boincwrap.client import exits, stderr
from boincwrap.client.connection import Connection
from boincwrap.client.control import Stop
from boincwrap.clock import Clock
from boincwrap.diagnose.causes import Diagnosis
from boincwrap.host import Lock, host
from boincwrap.leaving import Leaving, when_there_is_room
from boincwrap.phases import Phases
from boincwrap.recovery import own_faults, policy, second_look
from boincwrap.report import Reporter
from boincwrap.task import laid_out
from boincwrap.task.failure import Failure, FreshStart, Interruption
from boincwrap.task.ledger import Ledger

_LOCK_SECONDS = 35  # as libboinc waits for an instance from before the client's restart
_LOCK_POLL_SECONDS = 0.1
_LAY_OUT_AGAIN_SECONDS = 1


def main(arguments: list[str], clock: Clock) -> int:
    """Run the task in the current folder, and return the exit code."""
    slot = Path.cwd()
    client = Connection(slot, clock)
    control = client.control
    host.take_over_process(control.request_stop, None if client.standalone else slot / stderr.FILE)
    with contextlib.suppress(RuntimeError):  # at the process limit; each attempt tries again
        client.open()
    report = Reporter(slot, client.init)
    leaving = Leaving(slot, client, report)
    with contextlib.closing(client), contextlib.ExitStack() as held:
        try:
            lock = host.lock(slot / exits.LOCK_FILE)
            if not _wait_for(lock, client):
                return leaving.locked_out()
            held.callback(lock.release)
            exits.withdraw(slot)
            if client.init_fault:
                raise Failure(own_faults.damaged_slot(client.init_fault))

            kind = kinds.read(slot, client.init, arguments)
            phases = Phases(kind, Ledger(kind.task, client, kind.notes), control)
            report.follow(phases, kind.places())
            leaving.follow(phases)
            if not client.standalone and _lost_its_links(phases):
                diagnosis = own_faults.damaged_slot(
                    "the slot's links to the task's files were lost"
                )
                return leaving.postpone_or_fail(diagnosis, _LAY_OUT_AGAIN_SECONDS)
            return _see_through(phases, client, report, leaving)
        except Stop:
            return leaving.stop()
        except Exception as error:
            diagnosis = own_faults.explain(error)
            report.evidence(diagnosis)
            return leaving.postpone_or_fail(diagnosis)


def _see_through(phases: Phases, client: Connection, report: Reporter, leaving: Leaving) -> int:
    """Try until the outputs are delivered, or until it is of no use to try now."""
    while not phases.ledger.state.delivered:
        try:
            client.open()
            with host.standing_by():
                phases.prepare()
                with laid_out.syncing(phases.task):
                    phases.run_steps()
            phases.deliver()
        except FreshStart:
            continue
        except Exception as error:
            history = phases.ledger.state.history
            if isinstance(error, Interruption) and (spared := policy.interrupted(history)):
                phases.ledger.faulted(spared)
                return leaving.make_way()
            diagnosis = own_faults.explain(error)
            diagnosis = second_look.reconsider(diagnosis, phases.task, phases.ledger, phases.store)
            report.evidence(diagnosis, error.stacks if isinstance(error, Failure) else "")
            match _decide(phases, diagnosis):
                case policy.Decision("fail"):
                    return leaving.fail(diagnosis)
                case policy.Decision("restart", delay):
                    phases.log.remark(f"boincwrap: {diagnosis.cause.name}; restarting the script")
                    client.control.sleep(delay)
                case policy.Decision("postpone", delay):
                    if leaving.postpone(diagnosis, delay):
                        return 0
    return leaving.succeed()


def _lost_its_links(phases: Phases) -> bool:
    """Tell whether the client must lay out the slot again, and if so, clear the way for that."""
    may_have_delivered = phases.ledger.state.steps_done == len(phases.task.steps)
    return not may_have_delivered and laid_out.remove_lost_links(phases.task)


def _decide(phases: Phases, diagnosis: Diagnosis) -> policy.Decision:
    """Choose what to do about a failure, and enter it in the ledger."""
    task, history, now = phases.task, phases.ledger.state.history, time.time()
    max_restarts, deadline = task.job.limits.max_restarts, task.init.deadline
    action = policy.decide(diagnosis, history, max_restarts, now, deadline)
    phases.ledger.faulted(policy.after(history, diagnosis, action, now))
    return action


def _wait_for(lock: Lock, client: Connection) -> bool:
    """Take the slot's lock. Return False if another instance keeps it for too long."""
    deadline = client.control.clock.now() + _LOCK_SECONDS
    while not when_there_is_room(lock.try_acquire, client):
        if client.control.clock.now() >= deadline:
            return False
        client.control.sleep(_LOCK_POLL_SECONDS)
    return True
