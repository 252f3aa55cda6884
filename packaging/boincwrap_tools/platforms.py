"""The BOINC platforms that can be packed for, and their names in conda and uv."""

import platform
import sys
from dataclasses import dataclass

from boincwrap_tools.errors import UserError


@dataclass(frozen=True)
class Platform:
    name: str
    subdir: str  # conda's
    machine: str

    @property
    def is_windows(self) -> bool:
        return self.subdir.startswith("win")

    @property
    def python(self) -> str:
        """In a conda prefix."""
        return "python.exe" if self.is_windows else "bin/python"

    def standard_library(self, version: str) -> str:
        return "Lib" if self.is_windows else f"lib/python{version}"

    def for_uv(self, glibc: str) -> str:
        if self.is_windows:
            return "x86_64-pc-windows-msvc"
        return f"{self.machine}-manylinux_{glibc.replace('.', '_')}"


LINUX = Platform("x86_64-pc-linux-gnu", "linux-64", "x86_64")
LINUX_ARM = Platform("aarch64-unknown-linux-gnu", "linux-aarch64", "aarch64")
WINDOWS = Platform("windows_x86_64", "win-64", "x86_64")
PLATFORMS = {each.name: each for each in (LINUX, LINUX_ARM, WINDOWS)}


def named(name: str) -> Platform:
    if name not in PLATFORMS:
        raise UserError(f"{name!r} is not a platform; choose one of {', '.join(PLATFORMS)}")
    return PLATFORMS[name]


def here() -> Platform:
    found = {
        ("linux", "x86_64"): LINUX,
        ("linux", "aarch64"): LINUX_ARM,
        ("win32", "AMD64"): WINDOWS,
    }.get((sys.platform, platform.machine()))
    if not found:
        raise UserError(f"boincwrap does not run on {sys.platform} {platform.machine()}")
    return found
