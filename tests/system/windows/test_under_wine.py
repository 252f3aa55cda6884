"""Packs for Windows here, and runs the result under Wine."""

import json
import os
import shutil

import platformdirs
import pytest

from support.tasks import ROOT, boincwrap, write_app, write_files
from support.wine import Wine, windows_path

UNIT_TESTS = [
    f"unit/{name}"
    for name in (
        "boinctask client diagnose/test_rules.py formats host kinds recovery task "
        "supervise/test_events.py supervise/test_watchdog.py"
    ).split()
]

# Wine is slow for each file.
UNUSED = "/Library/lib /share/zoneinfo /Lib/lib2to3 /Lib/turtledemo /Lib/tkinter".split()
SMALL = {"file": "environment.yml", "drop": UNUSED}

SHORT_APP = """
import time, boinctask
seen = []
for step in boinctask.steps(100, seen=seen):
    seen.append(step)
    time.sleep(0.05)
open("out", "w").write(str(sum(seen)))
"""


@pytest.fixture(scope="module")
def wine(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wine")
    yield Wine(folder / "prefix")
    shutil.rmtree(folder)  # now, while other tests keep the cores busy


def pack(app, out):
    result = boincwrap("pack", app, "--out", out, "--platform", "windows_x86_64")
    assert result.returncode == 0, result.stderr
    (version,) = out.glob("apps/*/*/windows_x86_64__*")
    return version


def run_pytest(wine, *tests, **variables):
    options = ["-q", "-p", "no:cacheprovider", "--tb=short", "--basetemp=C:\\t"]
    result = wine.python(
        "-m", "pytest", *options, *(f"tests/{each}" for each in tests), variables=variables
    )
    assert result.returncode == 0, result.stdout


@pytest.mark.xdist_group("wine 1")
def test_the_unit_tests(wine):
    run_pytest(wine, *UNIT_TESTS)


@pytest.mark.xdist_group("wine 1")
def test_the_packed_exe(wine, tmp_path):
    app = {"entrypoint": "script.py", "inputs": ["script.py"], "allow_unsigned_code": True}
    run = {"stall_seconds": 12, "max_restarts": 1}
    files = {"shipped.txt": "by its relative path"}
    write_app(tmp_path / "app", app=app, run=run, files=files, environment=SMALL)
    version = pack(tmp_path / "app", tmp_path / "out")
    run_pytest(wine, "system/windows/inside_wine.py", PACKED_VERSION=windows_path(version))


@pytest.mark.xdist_group("wine 2")
def test_the_reference_app_trains(wine, tmp_path):
    version = pack(shutil.copytree(ROOT / "app", tmp_path / "app"), tmp_path / "out")
    write_files(tmp_path, {"config.json": '{"total_steps": 10240}'})
    options = [
        "--input",
        "config.json=config.json",
        "--out",
        ".",
        "--project-dir",
        "C:\\p",
        "--slot",
        "C:\\s",
    ]
    result = wine.python(
        "-m", "boincwrap_tools", "run", windows_path(version), *options, cwd=tmp_path
    )
    assert result.returncode == 0, result.stdout
    assert json.loads((tmp_path / "result.json").read_text())["mean_return"] > 30


@pytest.mark.xdist_group("wine 2")
def test_the_tools_work_there(wine, tmp_path):
    # Wine cannot verify a conda channel's certificate, so the lock and the packages come from here.
    pack(write_app(tmp_path / "app", SHORT_APP, environment=SMALL), tmp_path / "here")
    usual = platformdirs.user_cache_path("rattler") / "cache"
    variables = {"RATTLER_CACHE_DIR": windows_path(os.environ.get("RATTLER_CACHE_DIR", usual))}
    if "SSL_CERT_FILE" in os.environ:
        variables["SSL_CERT_FILE"] = windows_path(os.environ["SSL_CERT_FILE"])
    for command in (
        ["pack", "app", "--out", "packed"],
        ["run", "app", "--out", "."],
        ["check", "app"],
    ):
        result = wine.python(
            "-m", "boincwrap_tools", *command, cwd=tmp_path, network=True, variables=variables
        )
        assert result.returncode == 0, result.stdout
    assert (tmp_path / "out").read_text() == "4950"
    assert list(tmp_path.glob("packed/apps/test/1.00/windows_x86_64__mt4_win10/*.exe"))
