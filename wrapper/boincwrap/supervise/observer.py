"""Turns what an attempt's processes report, and what can be seen of them, into its events.

It keeps the ledger and the witness up to date on the way, and decides nothing itself.
"""

import time

from boinctask import _wire
from boincwrap import files
from boincwrap.diagnose import rules, statuses
from boincwrap.diagnose.causes import Diagnosis
from boincwrap.diagnose.diagnosis import host_fault, of_worker
from boincwrap.host import ProcessTree, host
from boincwrap.supervise import machine
from boincwrap.supervise.deaths import Deaths, Spoiler
from boincwrap.supervise.ending import OutputState
from boincwrap.supervise.machine import Event, Phase, Plain
from boincwrap.supervise.progress import Progress
from boincwrap.supervise.setting import Setting
from boincwrap.supervise.watchdog import Look, Watchdog
from boincwrap.supervise.witness import Witness

_SLEEP_SECONDS = 10  # a gap this long between two looks means that the computer has slept


class Observer:
    def __init__(self, setting: Setting, progress: Progress, tree: ProcessTree) -> None:
        self.witness = Witness(setting.task.slot)
        self.watchdog = Watchdog(setting.control.running_time())
        self.spoiler: Diagnosis | None = None  # the first
        self.open_output = ""  # at the last look
        self.paused_at: float | None = None  # the running time of the last suspension or sleep
        self._setting = setting
        self._ledger = setting.ledger
        self._progress = progress
        self._tree = tree
        self._outputs_watchdog = Watchdog(setting.control.running_time())
        self._deaths = Deaths(setting, self.witness)
        self._last_look = time.time()
        self._entrypoint_status: int | None = None

    def hear(self, report: _wire.Event, phase: Phase) -> Event | None:
        """Take in one report. Return the event that it is for the machine, if it is one."""
        if isinstance(report, _wire.Measured):  # the only frequent one; it brings its own progress
            self._ledger.curves.add(report)
            return None
        self._read_progress()
        match report:
            case _wire.Collected(pid, status) if pid == self._tree.pid:
                return machine.MainExited(self._true_status(status))
            case _wire.Collected(pid, status):
                matters = status != 0 and self._do_orphans_matter(phase)
                return self._spoil(self._deaths.of_orphan(pid, status, matters))
            case _wire.Returned(status):
                self._entrypoint_status = status
                return machine.EntrypointEnded(statuses.of_exit(status))
            case _wire.Blocked():
                return Plain.THREADS_BLOCKED
            case _wire.Finished(open_files) if not self._is_any_an_output(open_files):
                return machine.Finished(has_open_files=bool(open_files))
            case _wire.Signalled(pid, number) if pid == self._tree.pid:
                if self._deaths.disturbs_the_script(report):
                    return machine.SignalHandled(-number)
            case _wire.Signalled():
                return self._spoil(self._deaths.of_signalled_worker(report))
            case _wire.Dismissed(pid):
                self._deaths.dismiss(pid)
            case _wire.Ended():
                return self._spoil(self._deaths.of_child(report))
            case _wire.Raised(role=role, chain=chain) if chain:
                incident = self.witness.raised(report)
                errors, log = self._setting.task.job.errors, self._setting.log
                if role != "main" and (fault := host_fault(incident, errors, log.tail())):
                    return self._spoil(Spoiler(fault))
            case _wire.Dump(line):
                self.witness.dumped(line)
            case _wire.Note(text):
                self._ledger.note(text)
            case _wire.Saved(seconds):
                if phase is not Phase.ENDING:
                    self._tree.sample()  # its CPU time may be a second old
                self._count_cpu()
                self._ledger.checkpointed(seconds)
            case _wire.Stopped():
                return Plain.SAVED_AND_STOPPED
        return None

    def look(self, phase: Phase) -> Event | None:
        """Sample the tree, the progress and, once the script has returned, the outputs."""
        members = self._tree.sample()
        beside = [member for daemon in self._setting.daemons for member in daemon.sample()]
        self._count_cpu()
        self._read_progress()
        self._ledger.observe(members + beside)
        self._notice_sleep()
        for victim in self.witness.saw(members, self._tree.pid):
            return self._spoil(Spoiler(of_worker(victim, self.witness.stacks(), "")))
        if self._progress.has_checkpointed():
            self._ledger.checkpointed(0)
        if phase not in machine.WINDING_DOWN:
            self._feed_watchdog(outputs_stamp=0)
            return machine.Looked(self.watchdog.quiet_seconds)
        living = [member.pid for member in members if member.status is None]
        # Once the main process has gone, a dead child is about to be collected and judged.
        awaited = [member.pid for member in members] if phase is Phase.LINGERING else living
        outputs, stamp = self._look_at_outputs(living)
        self._feed_watchdog(stamp)
        self._outputs_watchdog.observe(Look(self._setting.control.running_time(), output=stamp))
        return machine.Looked(
            self.watchdog.quiet_seconds,
            self._outputs_watchdog.quiet_seconds,
            has_children=any(pid != self._tree.pid for pid in awaited),
            outputs=outputs,
        )

    def last_look(self, may_have_checkpointed: bool) -> machine.TreeEnded:
        """Settle the accounts once the tree has ended."""
        self._count_cpu()
        self._read_progress()
        if may_have_checkpointed and self._progress.has_checkpointed():
            self._ledger.checkpointed(0)
        return machine.TreeEnded(
            output_is_missing=bool(self._setting.outputs.missing()),
            disk_is_full=rules.nearly_full(self.witness.incident().conditions.disk),
        )

    def _true_status(self, status: int) -> int:
        if not self._setting.has_bootstrap:
            return statuses.through_shell(status)
        # On Windows a kill leaves an exit code, and the bootstrap would have told us of a real one.
        if status in host.KILL_STATUSES and status != self._entrypoint_status:
            return statuses.SIGKILL
        return status

    def _do_orphans_matter(self, phase: Phase) -> bool:
        """Tell whether the result may depend on a process whose parent has gone."""
        if not self._setting.has_bootstrap:
            return bool(self.open_output)
        if self._setting.control.stop:
            return False
        if self._entrypoint_status is not None:
            return self._entrypoint_status == 0
        # Those that die with a killed script are reported before it.
        members = self._tree.sample() if phase is Phase.WORKING else []
        return any(each.pid == self._tree.pid and each.status is None for each in members)

    def _spoil(self, spoiler: Spoiler | None) -> Event | None:
        if spoiler is None:
            return None
        self.spoiler = self.spoiler or spoiler.diagnosis
        return machine.Spoiled(spoiler.end_now)

    def _is_any_an_output(self, inodes: tuple[int, ...]) -> bool:
        return bool(inodes) and any(
            found.st_ino in inodes for found in self._setting.outputs.statuses().values()
        )

    def _look_at_outputs(self, pids: list[int]) -> tuple[OutputState, int]:
        """Return their state, and a number that changes when they do."""
        outputs = self._setting.outputs
        found = outputs.statuses()
        stamp = sum(each.st_mtime_ns + each.st_size for each in found.values())
        being_written = host.being_written(found, pids) if pids else None
        self.open_output = being_written.name if being_written else ""
        if being_written:
            return OutputState.OPEN, stamp
        return OutputState.MISSING if outputs.missing() else OutputState.WHOLE, stamp

    def _feed_watchdog(self, outputs_stamp: int) -> None:
        # A job.xml's programs never promised to report often, so they are judged by CPU use.
        reports = self._setting.has_bootstrap and self._entrypoint_status is None
        look = Look(
            self._setting.control.running_time(),
            self._tree.cpu_seconds,
            wants_cpu=self.watchdog.quiet_seconds > 0 and self._tree.wants_cpu(),
            output=self._setting.log.count + self._progress.beats() + outputs_stamp,
            reports=self._progress.reports() if reports else None,
            files=self._work_stamp() if self.witness.thread_has_died else None,
        )
        self.watchdog.observe(look)

    def _work_stamp(self) -> int:
        walk = files.walk(self._setting.task.work)
        return sum(found.st_mtime_ns + found.st_size for _, found in walk)

    def _notice_sleep(self) -> None:
        before, self._last_look = self._last_look, time.time()
        if self._last_look - before > _SLEEP_SECONDS:
            self.paused_at = self._setting.control.running_time()

    def _read_progress(self) -> None:
        self._progress.read()
        fraction = self._progress.fraction
        self.witness.set_moment(self._setting.control.running_time(), fraction)
        if fraction is not None:
            self._ledger.reached(fraction)
        if self._progress.out_of_range:
            self._ledger.note(_wire.PROGRESS_OUT_OF_RANGE)

    def _count_cpu(self) -> None:
        self._ledger.count_cpu([self._tree, *self._setting.daemons])
