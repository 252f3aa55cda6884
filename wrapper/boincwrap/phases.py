"""The work of a task, phase by phase. Each phase may be run again after any interruption."""

import contextlib
import errno
import os
import time
from collections.abc import Iterator

from boinctask._files import launch
from boincwrap import files
from boincwrap.client.control import Control
from boincwrap.diagnose.diagnosis import finding
from boincwrap.formats import layout
from boincwrap.formats.job import Step
from boincwrap.host import ProcessTree, host
from boincwrap.kinds import Kind
from boincwrap.store.provider import Provider
from boincwrap.supervise import attempt
from boincwrap.supervise.log import Log
from boincwrap.supervise.setting import Setting
from boincwrap.task import admission
from boincwrap.task.failure import Failure
from boincwrap.task.ledger import Ledger
from boincwrap.task.outputs import Outputs

_FEWEST_UNPACKING_THREADS = 2  # it is brief, and one works while the other waits for the disk


class Phases:
    def __init__(self, kind: Kind, ledger: Ledger, control: Control) -> None:
        task = self.task = kind.task
        self.ledger = ledger
        threads = max(task.threads, _FEWEST_UNPACKING_THREADS)
        self.store = Provider(task.slot, task.init, task.job, threads, control)
        self.log = Log(task.slot / layout.LOG)
        self._kind = kind
        self._control = control
        self._outputs = Outputs(task, ledger, kind.sources)
        self._has_old_files = False

    def prepare(self) -> None:
        """Check the host, and have the environment and the inputs in place."""
        task, ledger = self.task, self.ledger
        started = self._control.running_time()
        self._has_old_files = ledger.state.inputs_ready
        self._renew_folders()
        if self._steps_left():
            admission.check(task, ledger, self.store, self._control.pace)
            ledger.note_repairs(self.store.provide([admission.slot_need(task, ledger)]))
            (task.slot / layout.RESERVE).write_bytes(os.urandom(admission.RESERVE_BYTES))
            if not ledger.state.inputs_ready:
                self._kind.fetch_inputs(self._control.pace)
                ledger.fetched_inputs()
            else:
                self._kind.renew_files(self._control.pace)
            self._kind.drop_unpacked_inputs()
        ledger.prepared(self._control.running_time() - started)

    def run_steps(self) -> None:
        """Run each step that is not yet done, or raise Failure or Stop."""
        if not self._steps_left():
            return
        with self._daemons() as daemons:
            for step in self._steps_left():
                self._control.pace()
                self._run_step(step, daemons)
                self.ledger.finished_step()

    def deliver(self) -> None:
        self.ledger.measure_slot()
        self._outputs.deliver(self._control.pace)
        self.ledger.delivered()

    def clean_up(self, keep_work: bool) -> None:
        """Remove the task's files, and let go of its environment.

        The client would empty the slot too, but it cannot remove a read-only folder, and it serves
        no other task while it works.
        """
        leftovers = [layout.TMP, layout.BOARD, layout.RESERVE, layout.HOME]
        if not keep_work:
            leftovers += [*layout.SCRIPT_FILES, layout.CHECKPOINTS]
        with contextlib.suppress(OSError):
            self.store.release()
        for name in leftovers:
            with contextlib.suppress(OSError):
                files.remove(self.task.slot / name)
        files.make_removable(self.task.slot)

    def _steps_left(self) -> list[Step]:
        return self.task.steps[self.ledger.state.steps_done :]

    def _renew_folders(self) -> None:
        files.remove(self.task.slot / layout.TMP)
        if self.ledger.state.must_start_afresh:
            for name in layout.SCRIPT_FILES:
                files.remove(self.task.slot / name)
            # A script with a checkpointed loop may resume, and no snapshot holds its HOME.
            if not launch.folder_in(self.task.slot / layout.CHECKPOINTS).exists():
                files.remove(self.task.slot / layout.HOME)
        for name in (layout.TMP, layout.HOME, layout.CHECKPOINTS):
            (self.task.slot / name).mkdir(parents=True, exist_ok=True)
        self.task.work.mkdir(exist_ok=True)

    def _run_step(self, step: Step, daemons: list[ProcessTree]) -> None:
        kind, started, uptime_at_start = self._kind, time.time(), time.monotonic()
        self.store.begin_use()
        setting = Setting(
            self.task,
            self.ledger,
            self._control,
            self.log,
            self._outputs,
            daemons,
            kind.has_bootstrap,
            self._has_old_files,
        )
        with _naming_what_cannot_start(step):
            attempt.run(step, kind.command, setting)
        # If the clock has been set back since, new files look older than the step.
        started = min(started, time.time() - (time.monotonic() - uptime_at_start))
        # A power cut must not empty what the step has made, once it counts as done.
        made = {*self._outputs.statuses(), *kind.intermediate_files(started)}
        host.sync_tree(self.task.work, [*map(str, made)])

    @contextlib.contextmanager
    def _daemons(self) -> Iterator[list[ProcessTree]]:
        """Run the job's daemons for as long as the block lasts."""
        with contextlib.ExitStack() as running:
            trees: list[ProcessTree] = []
            running.callback(self.ledger.count_cpu, trees)
            for step in self.task.job.steps:
                if step.daemon:
                    pipe = running.enter_context(Log(self.task.slot / layout.LOG).pipe())
                    with _naming_what_cannot_start(step):
                        tree = host.start(self._kind.command(step, ""), pipe, lambda *_: None)
                    running.callback(tree.end)
                    trees.append(tree)
            yield trees


@contextlib.contextmanager
def _naming_what_cannot_start(step: Step) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        is_no_program = error.errno == errno.EACCES and step.kind == "program"
        if error.errno not in (errno.ENOENT, errno.ENOEXEC, errno.ENOTDIR) and not is_no_program:
            raise
        detail = f"{step.target} could not be started: {error}"
        advice = "the project must ship the program, with all that it needs, for this platform"
        raise Failure(finding("bad-environment", detail, "start", advice)) from error
