"""What makes a task's start quick changes nothing else."""

import dataclasses
import json
import shutil
import subprocess
import textwrap
from pathlib import Path

import psutil
import pytest

from boincwrap.formats import layout
from boincwrap.store.seal import Seal
from boincwrap_tools import cache
from boincwrap_tools.pack.layers import site
from support import scripts, stub
from support.tasks import processes_in, wait_for

# The launcher waits in its preparation, with its guardian standing by, until there is a file `go`.
HELD = """
import os
from boincwrap.phases import Phases
prepare = Phases.prepare

def prepare_later(phases):
    open("held", "w").close()
    while not os.path.exists("go"):
        phases._control.sleep(0.02)
    prepare(phases)

Phases.prepare = prepare_later
"""


@pytest.fixture
def launchers_python(workshop):
    python = workshop.task(scripts.QUICK).folder / layout.RUNTIME / "bin/python"

    def run(code):
        code = (
            f"from boincwrap import quick_imports\nquick_imports.install()\n{textwrap.dedent(code)}"
        )
        return subprocess.check_output([python, "-ISB", "-c", code], text=True).split()

    return run


def test_the_launchers_imports_read_no_module_twice_and_compile_no_unused_method(launchers_python):
    found = launchers_python("""
        import sys
        read, compiled = [], []

        def hear(event, arguments):
            if event == "marshal.loads":
                read.append(bytes(arguments[0]))
            elif event == "compile" and b"def __repr__" in arguments[0]:
                compiled.append(arguments[0])

        sys.addaudithook(hear)
        import boincwrap.launcher
        modules = [code for code in read if len(code) > 500]
        print(len(modules) > 50, len(modules) - len(set(modules)), len(compiled))
        print(*{"inspect", "platform", "urllib.parse"} & sys.modules.keys())
    """)
    assert found == ["True", "0", "0"]


def test_dataclasses_and_the_modules_left_out_work_as_ever(launchers_python):
    found = launchers_python("""
        import dataclasses, inspect, urllib.parse

        @dataclasses.dataclass(frozen=True)
        class Point:
            name: int
            self: list = dataclasses.field(default_factory=list, compare=False)

        point = Point(name=1)
        print(point == Point(1), point == Point(2), len({point, Point(1)}))
        print(dataclasses.replace(point, self=[2]))
        try:
            point.name = 2
        except dataclasses.FrozenInstanceError:
            print("frozen")
        print(inspect.isclass(Point), urllib.parse.quote("a b"))
    """)
    assert " ".join(found) == "True False 1 Point(name=1, self=[2]) frozen True a%20b"


def test_each_module_of_the_launcher_finds_what_it_imports_later(launchers_python):
    found = launchers_python("""
        import dis, importlib, sys, zipfile

        def imported_by(code):
            steps = dis.get_instructions(code)
            yield from (step.argval for step in steps if step.opname == "IMPORT_NAME")
            for inner in filter(lambda value: hasattr(value, "co_code"), code.co_consts):
                yield from imported_by(inner)

        for name in zipfile.ZipFile(sys.path[0]).namelist():
            if name.startswith("boincwrap/") and "__main__" not in name:
                module = importlib.import_module(name[:-4].replace("/", ".").split(".__init__")[0])
                for other in imported_by(module.__loader__.get_code(module.__name__)):
                    print(importlib.import_module(other).__name__)
    """)
    assert {"difflib", "tarfile", "traceback", "subprocess"} <= set(found)


def held_task(workshop, script):
    task = workshop.task(script).start(rig=HELD)
    task.until((task.folder / "held").exists)
    (guardian,) = psutil.Process(task.launch.process.pid).children()
    return task, guardian


@pytest.mark.parametrize("is_killed", [False, True])
def test_the_guardian_that_stands_by_is_used_or_else_replaced(workshop, is_killed):
    task, early = held_task(
        workshop, "import os\nprint('hi')\nprint(os.getppid(), file=open('out', 'w'))"
    )
    if is_killed:
        early.kill()
        wait_for(lambda: early.status() == psutil.STATUS_ZOMBIE)
    (task.folder / "go").touch()
    assert (task.wait().kind, task.summary.retries) == ("success", {})
    assert (int(task.output()) == early.pid) != is_killed
    assert "| hi" in task.stderr


@pytest.mark.parametrize("way", ["quit", "abort", "kill"])
def test_a_guardian_that_was_never_used_leaves_with_the_launcher(workshop, way):
    task, _ = held_task(workshop, scripts.QUICK)
    if way == "kill":
        task.launch.kill()
    else:
        task.launch.send(way)
    task.wait()
    assert not processes_in(task.folder, patience=5 if way == "kill" else 0)


WHERE_IS_BOINCTASK = "import boinctask\nopen('out', 'w').write(boinctask.__file__)"


def test_boinctask_is_unpacked_with_the_environment_and_not_for_each_task(workshop):
    first, second = (workshop.task(WHERE_IS_BOINCTASK).succeed() for _ in range(2))
    assert first == second
    assert first.startswith(str(workshop.project))


def test_a_job_of_the_first_release_has_boinctask_beside_its_code(workshop, monkeypatch):
    monkeypatch.setattr(site, "FOLDER", "site")
    beside = site.build(stub.PYTHON, stub.VERSION)
    monkeypatch.undo()
    task = workshop.task(WHERE_IS_BOINCTASK)
    job = json.loads(task.slot.version.job().encode())
    del job["python"]["site"]
    job["python"]["code"]["layers"].append(dataclasses.asdict(beside))
    (task.folder / layout.JOB).write_text(json.dumps(job))
    shutil.copy(cache.file(beside.name), task.folder / layout.LAYERS)
    assert task.succeed().startswith(str(task.folder / layout.SLOT_STORE))


def test_an_app_may_ship_no_code_of_its_own(workshop):
    app = {"entrypoint": "-m json.tool", "args": ["-h"], "outputs": [], "exclude": ["train.py"]}
    task = workshop.task(app=app)
    assert task.slot.version.job().python.code.layers == ()
    task.succeed()
    assert "usage: python -m json.tool" in task.stderr


def test_a_check_on_two_cores_finds_damage_all_over_the_tree(workshop, tmp_path):
    script = "import sys\nopen('out', 'w').write(sys.prefix)"
    prefix = Path(workshop.task(script, project=tmp_path / "project").succeed())
    first, *_, last = (prefix / name for name in Seal(prefix).read())
    for damaged in ([], [first], [last]):
        for path in damaged:
            path.unlink()
        task = workshop.task(script, project=tmp_path / "project")
        task.succeed(rig="sys.modules['boincwrap.host.posix.searching']._FEWEST_TO_SHARE = 0")
        assert (first.exists(), last.exists(), task.summary.retries) == (True, True, {})
        assert len(task.summary.notes) == len(damaged)
