"""The tutorial's commands, run as they stand in its page."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

from support import system
from support.tasks import ROOT

PAGE = (ROOT / "docs/tutorial.md").read_text()


def blocks(language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", PAGE)


def test_the_tutorial_leads_to_a_passed_check(tmp_path):
    system.require(shutil.which("git"), "git")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    result = subprocess.run(
        ["sh", "-ec", "".join(blocks("sh"))],
        cwd=tmp_path,
        env=os.environ | {"BOINCWRAP": str(ROOT), "PATH": path},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    (shown,) = blocks("toml")
    assert shown in result.stdout
    assert zipfile.ZipFile(tmp_path / "results/results.zip").namelist() == ["positions_seed2.npy"]
    assert tomllib.loads((tmp_path / "ljmd/app.toml").read_text())["run"]["auto_checkpoint"]
    changes = subprocess.check_output(["git", "-C", tmp_path / "ljmd", "status", "--porcelain"])
    assert {line[:1] for line in changes.splitlines()} == {b"A"}  # none of its files has changed
