import os
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import filelock
import pytest

from boincwrap_tools.standalone import slot
from support import scripts
from support.tasks import processes_in, wait_for, write_files

HASTE = 20  # how much faster a clock runs, to spare a real wait


def start(*args, **options):
    command = [sys.executable, "-m", "boincwrap_tools", "run", *map(str, args)]
    # A suite that was started in the background would hand down an ignored SIGINT.
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, start_new_session=True, **options
    )


def test_it_does_not_wait_for_the_libraries_that_compare_results(workshop):
    variables = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    run = start(workshop.app(scripts.QUICK), env=variables, stderr=subprocess.PIPE)
    imported = {line.rpartition("|")[2].strip() for line in run.communicate()[1].splitlines()}
    assert run.returncode == 0
    assert "boincwrap_tools.standalone.subject" in imported
    assert "boincwrap_tools.compare" not in imported


def test_ctrl_c_before_the_task_starts_is_also_an_interruption(workshop, tmp_path):
    app, project = workshop.app(scripts.QUICK), tmp_path / "project"
    with filelock.FileLock(project / slot._BOOKKEEPING / "lock"):
        run = start(app, "--project-dir", project, stderr=subprocess.PIPE)
        assert any(line.startswith("Laying out") for line in run.stderr)
        run.send_signal(signal.SIGINT)
        assert "not finished" in run.communicate(timeout=60)[1]
    assert run.returncode == 75


def test_ctrl_c_is_a_quit_and_the_same_command_resumes(boincwrap, workshop, tmp_path):
    app = workshop.app(
        scripts.COUNTER.replace("    values.append", "    print('at', step)\n    values.append")
    )
    args = [
        app,
        "--slot",
        tmp_path / "s",
        "--project-dir",
        workshop.project,
        "--out",
        tmp_path / "o",
        "--",
        "60",
    ]
    with start(*args) as first:
        assert first.stdout.readline() == "at 0\n"  # live
        os.killpg(first.pid, signal.SIGINT)
        assert "result   QUIT" in first.stdout.read()
    assert first.returncode == 75
    refused = boincwrap("run", *args[:-1], "61")
    assert (refused.returncode, "unfinished task" in refused.stderr) == (2, True)
    second = boincwrap("run", *args)
    assert second.returncode == 0
    assert "at 0\n" not in second.stdout
    assert second.stdout.count("at 59\n") == second.stdout.count("result   ") == 1
    assert scripts.counted((tmp_path / "o/out").read_text())[1] == list(range(60))
    assert (tmp_path / "s/stderr.txt").read_text().count("boincwrap-summary") == 2


def test_it_exits_with_the_tasks_code_and_a_mended_script_runs_in_the_same_slot(
    boincwrap, workshop, tmp_path
):
    app = workshop.app("raise ValueError")
    args = [
        "run",
        app,
        "--slot",
        tmp_path / "s",
        "--project-dir",
        workshop.project,
        "--out",
        tmp_path / "o",
    ]
    assert boincwrap(*args).returncode == 195
    for word in ("done", "anew"):
        write_files(app, {"train.py": scripts.QUICK.replace("done", word)})
        result = boincwrap(*args)
        assert (result.returncode, (tmp_path / "o/out").read_text()) == (0, word)
        assert result.stderr.startswith("Laying out")  # only the script's layer was built


def test_inputs_and_ncpus_reach_the_script(boincwrap, workshop, tmp_path):
    script = "import boinctask\nopen('out', 'w').write(open('a').read() + open('b').read() + "
    script += "str(boinctask.threads()))"
    app = workshop.app(
        script, app={"inputs": ["a", "b"]}, files={"samples/a": "A", "samples/b": "B", "c": "C"}
    )
    options = ["--input", f"b={app / 'c'}", "--ncpus", "3", "--project-dir", workshop.project]
    assert boincwrap("run", app, "--out", tmp_path / "o", *options).returncode == 0
    assert (tmp_path / "o/out").read_text() == "AC3"


def test_the_task_quits_if_run_itself_is_killed(workshop, tmp_path):
    with start(
        workshop.app(scripts.SLEEPER), "--slot", tmp_path / "s", "--project-dir", workshop.project
    ) as run:
        wait_for((tmp_path / "s/boincwrap/work/started").exists)
        run.kill()
    assert not processes_in(tmp_path, patience=5)


def test_it_waits_out_a_postponement(boincwrap, workshop, monkeypatch):
    hasty = SimpleNamespace(monotonic=lambda: HASTE * time.monotonic(), sleep=time.sleep)
    monkeypatch.setattr("boincwrap_tools.standalone.run.time", hasty)
    script = """
        import os, time, boinctask
        if not os.path.exists("postponed"):
            open("postponed", "w").close()
            raise boinctask.Postpone("soon")
        open("out", "w").write(str(time.time() - os.path.getmtime("postponed")))
    """
    options = ["--project-dir", workshop.project, "--out", workshop.folder]
    result = boincwrap("run", workshop.app(script), *options)
    assert (result.returncode, "Waiting 60 s" in result.stderr) == (0, True)
    assert float((workshop.folder / "out").read_text()) >= 60 / HASTE


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ([], "give the input with --input in=PATH"),
        (["--input", "in=gone"], "there is no file gone"),
        (["--input", "other=train.py"], "the app's inputs are: in"),
        (["--input", "in"], "as NAME=PATH"),
        (["--input", "in=train.py", "--slot", "kept"], "not empty and not a slot"),
        (["--input", "in=train.py", "--out", "train.py"], "not a folder"),
        (["--ncpus", "0"], "more than 0"),
    ],
)
def test_a_mistake_in_the_call_exits_2(boincwrap, workshop, monkeypatch, options, words):
    app = workshop.app(app={"inputs": ["in"]}, files={"kept/precious": "x"})
    monkeypatch.chdir(app)
    result = boincwrap("run", ".", "--project-dir", workshop.project, *options)
    assert (result.returncode, words in result.stderr) == (2, True)
    assert os.listdir(app / "kept") == ["precious"]
