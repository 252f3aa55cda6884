"""Windows's Python, with our tools' dependencies, under Debian's Wine."""

import configparser
import os
import subprocess

from boincwrap_tools import platforms
from support import prefixes, system
from support.tasks import ROOT


def windows_path(path):
    return "Z:" + str(path).replace("/", "\\")


class Wine:
    def __init__(self, folder):
        system.require_root("wine", "unshare", "ip")
        setup = configparser.ConfigParser()
        setup.read(ROOT / "setup.cfg")
        packages = (
            *setup["options"]["install_requires"].split(),
            "pytest",
            "pytest-timeout",
            "hypothesis",
        )
        self._python = prefixes.unrelocated("python=3.11", pip=packages, platform=platforms.WINDOWS)
        self._variables = {
            **os.environ,
            "WINEPREFIX": str(folder),
            "WINEARCH": "win64",
            "WINEDEBUG": "-all",
            # No installers or debugger; and conda's C runtime, since Wine's lacks what NumPy calls.
            "WINEDLLOVERRIDES": "mscoree=;mshtml=;winedbg.exe=d;ucrtbase=n,b",
            "KMP_AFFINITY": "disabled",  # torch's OpenMP asks Wine for what it cannot tell
            "LANG": "C.UTF-8",
            "PYTHONUTF8": "1",
            "PYTHONPATH": ";".join(windows_path(ROOT / name) for name in ("wrapper", "packaging")),
        }
        self._wine("wineboot", "-i")
        self._wine("winecfg", "-v", "win10")

    def python(self, *args, **options):
        return self._wine(self._python / "python.exe", "-B", *args, **options)

    def _wine(self, *command, network=False, variables=(), cwd=ROOT):
        script = 'wine "$@"; status=$?; wineserver -k; wineserver -w; exit $status'
        isolated = [] if network else ["unshare", "-n"]
        return subprocess.run(
            [
                *isolated,
                "sh",
                "-c",
                f"{'ip link set lo up; ' * (not network)}{script}",
                "sh",
                *command,
            ],
            env=self._variables | dict(variables),
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        )
