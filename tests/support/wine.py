"""Windows's Python, with our tools' dependencies, under Debian's Wine."""

import configparser
import os
import struct
import subprocess

from boincwrap_tools import cache, platforms
from support import prefixes, system
from support.tasks import ROOT


def windows_path(path):
    return "Z:" + str(path).replace("/", "\\")


def forwarding_dll(function, target):
    """A DLL with no code, whose one export stands for another DLL's."""
    base = 0x200
    names = function.encode() + b"\0"
    exports = struct.pack("<12x7I", base + 50, 1, 1, 1, base + 40, base + 44, base + 48)
    exports += struct.pack("<IIH", base + 50 + len(names), base + 50, 0) + names + target.encode()
    header = b"MZ".ljust(60, b"\0") + struct.pack("<I4sHH12xHH", 64, b"PE", 0x8664, 1, 240, 0x2022)
    header += struct.pack(
        "<H22xQII8xH6xII4xHH36xI", 0x20B, 1 << 32, base, base, 6, 2 * base, base, 3, 0x100, 16
    )
    header += struct.pack("<II120x", base, base)
    header += struct.pack("<8s4I12xI", b".edata", base, base, base, base, 0xC0000040)
    return header.ljust(base, b"\0") + exports.ljust(base, b"\0")


class Wine:
    def __init__(self, folder):
        system.require_root("wine", "unshare", "ip")
        # Without it, the heap sometimes lands on a page that Windows keeps at a fixed address, and
        # about one process in a thousand exits before it starts.
        system.require(os.path.exists("/usr/lib/wine/wine64-preloader"), "wine64-preloader")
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
        # Each `stat` would ask this driver for the volume's number, which doubles its cost.
        self._variables["WINEDLLOVERRIDES"] += ";mountmgr.sys=d"
        # Every program built with a recent Rust, such as uv, needs this DLL, which Wine 8 lacks.
        missing = folder / "drive_c/windows/system32/bcryptprimitives.dll"
        if not missing.exists():
            missing.write_bytes(forwarding_dll("ProcessPrng", "advapi32.SystemFunction036"))

    def python(self, *args, **options):
        # Bytecode with Windows's paths in it must stay out of the checkout.
        bytecode = f"pycache_prefix={windows_path(cache.folder('test-bytecode'))}"
        return self._wine(self._python / "python.exe", "-X", bytecode, *args, **options)

    def _wine(self, *command, network=False, variables=(), cwd=ROOT):
        script = 'wine "$@"; status=$?; wineserver -k; wineserver -w; exit $status'
        # One of Wine's services can outlive its server. It then ends with the PID namespace.
        isolated = ["unshare", "--pid", "--kill-child", "--mount-proc"]
        if not network:
            isolated, script = [*isolated, "--net"], f"ip link set lo up; {script}"
        return subprocess.run(
            [*isolated, "sh", "-c", script, "sh", *command],
            env=self._variables | dict(variables),
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        )
