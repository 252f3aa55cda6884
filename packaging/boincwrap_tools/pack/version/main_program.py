"""The tiny program that the client executes. It becomes the launcher's Python."""

import importlib.resources
import io
from collections.abc import Sequence
from pathlib import PureWindowsPath

from boincwrap import archives, files
from boincwrap_tools import cache
from boincwrap_tools.app_version import AppFile
from boincwrap_tools.pack.version import runtime, shell_script
from boincwrap_tools.platforms import Platform

_OPTIONS = "-I -S -B -X utf8"


def build(name: str, platform: Platform, others: Sequence[AppFile]) -> AppFile:
    """The main program of an app version whose other files are `others`."""
    python = runtime.python(platform)
    if platform.is_windows:
        physical_name = cache.keep_bytes(_exe(python), f"{name}-main", ".exe")
    else:
        physical_name = cache.keep_bytes(
            shell_script.write(name, python, _OPTIONS, others), f"{name}-main"
        )
    return AppFile(cache.file(physical_name), main_program=True, gzip=True)


def _exe(python: str) -> bytes:
    """The main program for Windows: distlib's stub, a command line, and a zip.

    The stub runs that command line, and hands it the zip as the script.
    """
    exe = io.BytesIO()
    archives.write_zip(exe, {"__main__.py": b"import boincwrap.__main__\n"}, files.unpaced)
    stub = importlib.resources.files("distlib").joinpath("t64.exe").read_bytes()
    line = f"#!.\\{PureWindowsPath(python)} {_OPTIONS}\n"
    return stub + line.encode() + exe.getvalue()
