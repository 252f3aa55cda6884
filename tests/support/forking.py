"""Stops and resumes scripts that use heavy libraries, for a small part of a launch's cost.

A server imports the libraries once, and each launch is a fresh fork of it, with a real grant, board
and checkpoint folder, and the real bootstrap. There is no launcher. A script calls `stops.here()`
wherever a test may stop it:

    clean, rough = (Job(server("torch"), tmp_path / name, script) for name in "ab")
    clean.run_plainly()
    rough.run(itertools.cycle([quit_at(1), kill_at(3)]))
    assert rough.files() == clean.files()
"""

import atexit
import contextlib
import functools
import json
import os
import select
import signal
import subprocess
import time
from pathlib import Path

import pytest

from boinctask import _wire
from boinctask._files import launch
from boincwrap.formats import layout
from boincwrap.task import variables
from support import prefixes
from support.tasks import ROOT, write_files

# Tests that share a server should share a test process too.
in_one_process = pytest.mark.xdist_group("forking")
_MOST_LAUNCHES = 200
_FRAMEWORKS = {
    "3.9": ("transformers<5", "accelerate"),
    "3.13": (
        "lightning",
        "stable-baselines3",
        "box2d",
        "pygame-ce",
        "transformers",
        "accelerate",
        "pandas",
        "matplotlib",
    ),
}


def prefix(python="3.13"):
    """A Python with pytest, torch and the frameworks that are tested on it."""
    conda = (f"python={python}", "pytest", "pytorch-cpu", "libblas * *openblas", "numpy")
    return prefixes.unrelocated(*conda, pip=_FRAMEWORKS[python])


@functools.cache
def server(*modules, python="3.13"):
    """A server that has imported these modules."""
    return server_in(prefix(python), *modules)


@functools.cache
def server_in(environment, *modules):
    """As `server`, with the Python of a given conda environment."""
    ours = {
        **dict.fromkeys(variables.THREADS, "1"),
        "PYTHONPATH": str(ROOT / "wrapper"),
        "PYTHONHASHSEED": "0",
        "PYTHONUNBUFFERED": "1",
        "HF_HUB_OFFLINE": "1",
        "PATH": os.defpath,
    }
    command = [environment / "bin/python", Path(__file__).with_name("fork_server.py"), *modules]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = subprocess.Popen(command, env=ours, text=True, bufsize=1, **pipes)
    atexit.register(process.communicate)
    return process


def quit_at(number):
    """The client asks for a quit when this launch calls `stops.here()` for the `number`th time."""
    return ["quit", number]


def kill_at(number):
    """As `quit_at`, but the script gets SIGKILL."""
    return ["kill", number]


class Job:
    """A script in a slot. It saves only when it is asked to quit, and at the end of a loop."""

    def __init__(self, server, folder, script, args=(), variables=(), task="test_0", device="cpu"):
        self._server, self._args, self._task = server, args, task
        self.variables, self.device = dict(variables), device
        self.folder, self.work = folder, folder / layout.WORK
        self.checkpoints = folder / layout.CHECKPOINTS
        self.events = []
        self.launches = 0
        for name in (*layout.WRITTEN, layout.CHECKPOINTS, layout.TMP):
            (folder / name).mkdir(parents=True)
        self._script = write_files(folder / layout.APP, {"train.py": script}) / "train.py"
        os.mkfifo(folder / "events")

    def run_plainly(self):
        """As `python train.py`, outside any task."""
        assert self._fork({}, None) == 0, self.log
        return self

    def run(self, stops=()):
        """Launch it once for each of the stops, and then undisturbed, until it has finished."""
        stops = iter(stops)
        while not self.launch(next(stops, None)):
            assert self.launches < _MOST_LAUNCHES, "it gets no further"
        return self

    def launch(self, stop=None):
        """Launch it once, and tell whether it has finished."""
        earlier = len(self.events)
        status = self.status_of_launch(stop)
        if stop and stop[0] == "kill" and status == -signal.SIGKILL:
            return False
        assert status == 0, self.log
        return not any(isinstance(event, _wire.Stopped) for event in self.events[earlier:])

    def status_of_launch(self, stop=None):
        self.launches += 1
        (self.folder / layout.BOARD).write_bytes(bytes(_wire.BOARD_BYTES))
        self.board = _wire.open_board(self.folder / layout.BOARD)
        self.board[_wire.PERIOD] = 1e9
        self.board[_wire.CLOCK_OFFSET] = -time.monotonic()
        grant = self._grant()
        launch.prepare(grant.checkpoint_dir, grant.kept_dirs)
        return self._fork({_wire.GRANT_VARIABLE: grant.encode()}, stop)

    def files(self, pattern="**/*"):
        """The contents of the files in the working folder, by name."""
        found = (path for path in self.work.glob(pattern) if path.is_file())
        return {path.relative_to(self.work).as_posix(): path.read_bytes() for path in found}

    @property
    def notes(self):
        return {event.text for event in self.events if isinstance(event, _wire.Note)}

    @property
    def saves(self):
        return sum(isinstance(event, _wire.Saved) for event in self.events)

    @property
    def log(self):
        """What the last launch has printed."""
        return (self.folder / "log").read_text("utf-8")

    def _grant(self):
        return _wire.Grant(
            task=self._task,
            threads=1,
            worker_threads=1,
            thread_variables=[],
            device=self.device,
            app_dir=str(self._script.parent),
            checkpoint_dir=str(self.checkpoints),
            board=str(self.folder / layout.BOARD),
            events=str(self.folder / "events"),
            written_dirs=tuple(str(self.folder / name) for name in layout.WRITTEN),
            kept_dirs=tuple(str(self.folder / name) for name in layout.KEPT),
        )

    def _fork(self, grant, stop):
        (self.folder / "log").write_bytes(b"")
        request = {
            "argv": [str(self._script), *self._args],
            "folder": str(self.work),
            "log": str(self.folder / "log"),
            "variables": {"HOME": str(self.folder / layout.HOME), **self.variables, **grant},
            "stop": stop,
        }
        decoder, answers = _wire.Decoder(), self._server.stdout
        with contextlib.ExitStack() as stack:
            pipe = os.open(self.folder / "events", os.O_RDWR)
            stack.callback(os.close, pipe)
            print(json.dumps(request), file=self._server.stdin)
            while pipe in select.select([pipe, answers], [], [])[0]:
                for event in decoder.feed(os.read(pipe, 1 << 16)):
                    self.events.append(event)
                    self.board[_wire.ANSWERS] += _wire.awaits_answer(event)
        return int(answers.readline())
