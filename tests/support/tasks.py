"""Packs small apps for real, and drives the real launcher through the fake client."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import textwrap
import time
from pathlib import Path
from unittest import mock

import psutil

from boincwrap import files
from boincwrap.diagnose import summary
from boincwrap.formats import layout
from boincwrap_tools import cache
from boincwrap_tools.pack import environment
from boincwrap_tools.pack.version import runtime
from boincwrap_tools.standalone import subject
from boincwrap_tools.standalone.fake_client import Launch
from boincwrap_tools.standalone.slot import Slot
from support import stub

ROOT = Path(__file__).parents[2]
RIGGED = Path(__file__).with_name("rigged.py")
PYTHON = "dependencies:\n  - python=3.12\n"
TORCH = (ROOT / "app/environment.yml").read_text()
LIBRARIES = TORCH + "  - pip:\n      - lightning\n      - stable-baselines3\n"


def boincwrap(*args, **options):
    command = [sys.executable, "-m", "boincwrap_tools", *map(str, args)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", **options)


def wait_for(condition, seconds=60, meanwhile=lambda: None):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s in vain"
        meanwhile()
        time.sleep(0.02)
    return value


def processes_in(folder, patience=0):
    """The living processes that work below `folder`, after waiting for them to go."""
    deadline = time.monotonic() + patience
    while True:
        found = [
            process
            for process in psutil.process_iter(["cwd"])
            if (process.info["cwd"] or "").startswith(str(folder)) and process.pid != os.getpid()
        ]
        if not found or time.monotonic() >= deadline:
            return found
        time.sleep(0.05)


def write_files(folder, contents):
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        data = content if isinstance(content, bytes) else textwrap.dedent(content).lstrip().encode()
        (folder / name).write_bytes(data)
    return folder


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(k)} = {_toml(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False)


def write_app(folder, script="", packages=PYTHON, files=(), app=(), **tables):
    """Keywords are tables of app.toml. By default the script is `train.py` and writes `out`."""
    tables = {"environment": {"file": "environment.yml"}} | tables
    usual = {"name": "test", "version": "1.00", "entrypoint": "train.py", "outputs": ["out"]}
    tables["app"] = usual | dict(app)
    text = "".join(f"{name} = {_toml(table)}\n" for name, table in tables.items())
    write_files(folder, {"app.toml": text, "environment.yml": packages, "train.py": script})
    write_files(folder, dict(files))
    if not (folder / "app.lock").exists():
        known = _lock_for(packages)
        shutil.copy(known if known.exists() else ROOT / "app/app.lock", folder / "app.lock")
    return folder


def copy_reference_app(folder, prelude=""):
    """The `prelude` runs before its script."""
    app = shutil.copytree(ROOT / "app", folder)
    (app / "train.py").write_text(prelude + (app / "train.py").read_text())
    return app


def _lock_for(packages):
    """Solving each test's environment anew would take a second, and the network."""
    return cache.folder("test-locks") / cache.digest(
        packages, cache.file_digest(ROOT / "app/app.lock")
    )


class Workshop:
    def __init__(self, folder, project):
        self.folder = folder
        self.project = project
        self.uses_stub = False  # in place of each app's own environment
        self.large_projects = None  # a folder in which all test processes share large environments
        self._tasks = []

    def app(self, script="", packages=PYTHON, **options):
        return write_app(self.folder / f"app{len(self._tasks)}", script, packages, **options)

    def task(self, script="", packages=PYTHON, *, slot=None, project=None, args=(), **options):
        app = self.app(script, packages, **options)
        task = self.task_of(app, slot=slot, project=project, args=args)
        is_usual = not options.keys() & {"environment", "target"}  # else it locks something else
        if is_usual and not self.uses_stub and not (known := _lock_for(packages)).exists():
            os.replace(shutil.copy(app / "app.lock", f"{known}.{os.getpid()}"), known)
        return task

    def load(self, app, **options):
        if not self.uses_stub:
            if (app / "job.xml").exists() and not (app / "app.lock").exists():
                shutil.copy(ROOT / "app/app.lock", app)  # or the launcher's Python is solved anew
            return subject.load(app, **options)
        launcher = stub.launcher()
        with (
            mock.patch.object(environment, "build", stub.environment),
            mock.patch.object(runtime, "build", return_value=launcher),
        ):
            return subject.load(app, **options)

    def task_of(self, app, *, slot=None, project=None, args=(), inputs=()):
        loaded = self.load(app, inputs=dict(inputs), args=args)
        slot = slot or self.folder / f"slot{len(self._tasks)}"
        project = project or self._project_for(loaded.job)
        self._tasks.append(Task(Slot(slot, project, loaded.version, loaded.work)))
        self._tasks[-1].app = app
        return self._tasks[-1]

    def _project_for(self, job):
        """A large environment has its own, where no other app's version makes it obsolete."""
        if self.large_projects and job.python and job.python.environment.disk_bytes > 200 << 20:
            return self.large_projects / cache.digest(job.python.environment)[:8]
        return self.project

    def kill_launchers(self):
        for task in self._tasks:
            if task.launch:
                task.launch.process.kill()
                task.launch.process.wait()

    def forget_slots(self):
        """Or the fake client would read each of them again whenever it lays out another."""
        for task in self._tasks:
            with contextlib.suppress(OSError):
                (task.folder / "boincwrap/run.json").unlink()
                files.remove(task.folder / layout.RUNTIME)  # 18 MB


class Task:
    def __init__(self, slot):
        self.slot = slot
        self.folder = slot.folder
        self.work = slot.folder / layout.WORK
        self.launch = None
        self.statuses = []

    def start(self, variables=None, through=(), haste=1, rig="", **settings):
        """`haste` speeds up the launcher's clock, and `rig` is code to run in it first."""
        if haste != 1 or rig:
            python = self.folder / layout.RUNTIME / "bin/python"
            through = [*through, python, "-ISBXutf8", RIGGED, str(haste), rig]
        # At idle priority, the tests that run beside this one would starve it.
        self.launch = Launch(self.slot, {"no_priority_change": 1} | settings, variables, through)
        return self

    def poll(self):
        ending = self.launch.poll()
        if self.statuses[-1:] != [self.launch.status]:
            self.statuses.append(self.launch.status)
        return ending

    def until(self, condition, seconds=60):
        """`condition` may be the name of a file that the script will write."""
        test = (self.work / condition).exists if isinstance(condition, str) else condition

        def still_running():
            assert self.poll() is None or test(), self.stderr

        return wait_for(test, seconds, still_running)

    def idle(self, seconds):
        end = time.monotonic() + seconds
        self.until(lambda: time.monotonic() >= end)

    def wait(self, seconds=120):
        return wait_for(self.poll, seconds)

    def tell(self, message):
        """Send a message, and wait until the launcher has taken it."""
        self.launch.send(message)
        segment = self.folder / "boinc_mmap_file"
        self.until(lambda: segment.read_bytes()[0] == 0)

    def stop(self, message="quit"):
        self.launch.send(message)
        return self.wait()

    def run(self, **settings):
        """One launch. Returns its summary."""
        ending = self.start(**settings).wait()
        assert ending.code == self.summary.exit_code, self.stderr
        return self.summary

    def succeed(self, **settings):
        """Returns the output `out`, if there is one."""
        outcome = self.start(**settings).wait()
        assert outcome.kind == "success", f"{outcome}\n{self.stderr}"
        return self.output() if "out" in self.slot.outputs() else None

    def output(self, name="out"):
        return self.slot.outputs()[name].read_text("utf-8")

    @property
    def stderr(self):
        return (self.folder / "stderr.txt").read_text("ascii")

    @property
    def summary(self):
        return summary.last_in(self.stderr)

    def app_processes(self):
        """The script first."""
        with contextlib.suppress(psutil.Error):
            return psutil.Process(self.launch.process.pid).children(recursive=True)[1:]
        return []
