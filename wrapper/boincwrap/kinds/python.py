"""A job that `pack` made of an `app.toml`: one Python step, in the app's own environment."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from boinctask._files import launch
from boinctask._wire import EMULATOR_VARIABLE, GRANT_VARIABLE, LINKED_VARIABLE, Grant
from boincwrap.client import init_data, links
from boincwrap.client.init_data import InitData
from boincwrap.diagnose.diagnosis import finding
from boincwrap.files import Pace
from boincwrap.formats import layout
from boincwrap.formats.job import MB, Job, Output, Python, Step, fill
from boincwrap.host import Command, host
from boincwrap.store.provider import folder_of
from boincwrap.task import inputs, variables
from boincwrap.task.context import Task
from boincwrap.task.failure import Failure
from boincwrap.task.outputs import Sources
from boincwrap.task.own_folder import OwnFolder


def read(slot: Path, init: InitData, arguments: list[str]) -> "PythonKind":
    try:
        job = Job.decode(links.resolve(slot, layout.JOB).read_bytes())
        if job.python is None:
            raise ValueError("it names no environment")
    except (OSError, ValueError) as error:
        advice = "reset the project, so that its files are downloaded again"
        detail = f"the job file cannot be read: {error}"
        raise Failure(finding("bad-environment", detail, "job", advice, "host")) from error
    task = Task(slot, slot / layout.WORK, init, job, init_data.parse_arguments(arguments))
    prefix = folder_of(job.python.environment, slot, init.project_dir)
    code = folder_of(job.python.code, slot, init.project_dir)
    emulator = json.loads(os.environ.get(EMULATOR_VARIABLE, "[]"))
    return PythonKind(
        task, Interpreter(job.python, prefix, code, slot / layout.APP, slot, task.threads, emulator)
    )


@dataclass(frozen=True)
class Interpreter:
    """The app's Python, once it is unpacked. `pack` tries the app's imports with it too."""

    python: Python
    prefix: Path
    code: Path
    app: Path  # the folder that the script runs from
    slot: Path
    threads: int
    emulator: Sequence[str] = ()

    @property
    def site(self) -> Path:
        """The folder that holds boinctask."""
        return self.prefix / self.python.site if self.python.site else self.code / "site"

    def fill(self, text: str, is_search_path: bool = False) -> str:
        """Put in `{app}`, `{work}`, `{env}` and `{threads}`."""
        places = {"app": self.app, "work": self.slot / layout.WORK, "env": self.prefix}
        if is_search_path:
            places = {name: _listable(path) for name, path in places.items()}
        return fill(text, places | {"threads": self.threads})

    def command(
        self, step: Step, arguments: Sequence[str], ours: Mapping[str, str]
    ) -> tuple[list[str], dict[str, str]]:
        """Return the words and variables that run Python with these arguments, as for `step`."""
        prefix, chosen = _listable(self.prefix), self._filled(step.variables)
        # The bootstrap is found through PYTHONPATH, so the app may only add to it.
        site, app = _listable(self.site), _listable(self.app)
        path = [str(site), chosen.get("PYTHONPATH", ""), str(app)]
        chosen["PYTHONPATH"] = os.pathsep.join(filter(None, path))
        built = variables.build(
            self.slot,
            self.threads,
            prefix,
            environment=self._filled(self.python.variables),
            ours={**variables.FOR_PYTHON, **ours},
            chosen=chosen,
        )
        program, *options = self.python.interpreter
        words = [*self.emulator, str(prefix / program), *options, *arguments]
        scripts = [prefix / script for script in self.python.activation]
        return host.activated(words, built.values, scripts, built.insisted)

    def _filled(self, values: Mapping[str, str]) -> dict[str, str]:
        return {name: self.fill(text, name.endswith("PATH")) for name, text in values.items()}


def _listable(path: Path) -> Path:
    """Name a folder so that it can be one entry of a search path, or raise Failure."""
    found = host.listable(path)
    if os.pathsep in str(found):
        detail = f"the path of BOINC's data folder holds {os.pathsep!r}, which splits a search path"
        advice = "move BOINC's data folder to a path without that character"
        raise Failure(finding("host-incompatible", detail, "separator", advice))
    return found


class PythonKind:
    has_bootstrap = True

    def __init__(self, task: Task, interpreter: Interpreter) -> None:
        self.task = task
        self.notes: list[str] = []
        self._interpreter = interpreter
        self._shipped = interpreter.code / "app"
        self._own_folder = OwnFolder(task, self._shipped)
        self._checkpoints = str(task.slot / layout.CHECKPOINTS)
        self._has_old_files = False

    def fetch_inputs(self, pace: Pace) -> None:
        inputs.fetch(self.task, pace)
        self._own_folder.lay_out(pace, only_inputs_are_there=True)
        launch.put_back_markers(self._checkpoints, self.task.slot / layout.OWN)
        self._has_old_files = False

    def renew_files(self, pace: Pace) -> None:
        self._own_folder.lay_out(pace, only_inputs_are_there=False)
        self._has_old_files = True

    def drop_unpacked_inputs(self) -> None:
        """Keep them: in the slot they are only links."""

    def command(self, step: Step, events: str) -> Command:
        task, interpreter = self.task, self._interpreter
        bootstrap = interpreter.site / "boinctask" / "_bootstrap" / "__main__.py"
        target = step.target
        if step.kind == "script":
            target = os.path.normpath(interpreter.fill(target))
        grant = self._grant(step, events)
        launch.prepare(self._checkpoints, grant.kept_dirs, {each.name for each in task.job.outputs})
        words, values = interpreter.command(
            step,
            [str(bootstrap), step.kind, target, *step.args, *task.arguments.rest],
            variables.visible_gpus(task.init.gpu_type, task.gpu, os.environ)
            | self._about_links()
            | {GRANT_VARIABLE: grant.encode()},
        )
        return Command(
            words,
            values,
            task.work,
            task.priority(step),
            cores=task.threads,
            shm_record=task.shm_record(step),
            has_bootstrap=True,
        )

    def sources(self, output: Output) -> Sources:
        return self._own_folder.sources(output)

    def intermediate_files(self, since: float) -> list[Path]:
        return []  # it has only one step

    def places(self) -> dict[str, str]:
        apps = map(str, (self._interpreter.app, self._shipped))
        return {str(self._interpreter.prefix): "<env>", **dict.fromkeys(apps, "<app>")}

    def _about_links(self) -> dict[str, str]:
        """Return the variable that has the bootstrap guard linked data, if there is any."""
        folders = [str(self._shipped), str(self.task.slot / layout.TMP)]
        return {LINKED_VARIABLE: json.dumps(folders)} if self._own_folder.has_links else {}

    def _grant(self, step: Step, events: str) -> Grant:
        task = self.task
        on_nvidia = task.gpu is not None and task.init.gpu_type in ("NVIDIA", "")
        kept = () if step.checkpoint_file else layout.KEPT  # then the script sees to its own files
        return Grant(
            task=task.init.result_name,
            threads=task.threads,
            worker_threads=min(task.job.limits.worker_threads, task.threads),
            thread_variables=[name for name in variables.THREADS if name not in step.variables],
            device="cuda" if on_nvidia else "cpu",
            app_dir=str(self._interpreter.app),
            checkpoint_dir=self._checkpoints,
            board=str(task.slot / layout.BOARD),
            events=events,
            written_dirs=tuple(str(task.slot / name) for name in layout.WRITTEN),
            kept_dirs=tuple(str(task.slot / name) for name in kept),
            has_old_files=self._has_old_files,
            disk_bytes=task.job.disk_mb * MB or task.init.rsc_disk_bound,
        )
