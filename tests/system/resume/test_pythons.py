"""boinctask's own tests, on the oldest and a recent Python."""

import subprocess

import pytest

from support import forking, prefixes
from support.tasks import ROOT


@pytest.mark.parametrize("python", ["3.9", "3.13"])
@pytest.mark.parametrize("with_torch", [False, True])
def test_boinctask(python, with_torch, tmp_path):
    prefix = (
        forking.prefix(python) if with_torch else prefixes.unrelocated(f"python={python}", "pytest")
    )
    (tmp_path / "site").mkdir()
    (tmp_path / "site/boinctask").symlink_to(ROOT / "wrapper/boinctask")
    tests = ROOT / "tests/unit/boinctask"
    options = ["-c", "/dev/null", "--confcutdir", tests, "-p", "no:cacheprovider"]
    result = subprocess.run(
        [
            prefix / "bin/python",
            "-m",
            "pytest",
            "-q",
            *options,
            tests,
            "--basetemp",
            tmp_path / "t",
        ],
        env={"PYTHONPATH": str(tmp_path / "site")},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout
    assert ("skipped" in result.stdout) != with_torch
