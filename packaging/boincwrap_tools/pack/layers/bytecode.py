"""Precompiles Python files. Without it `import torch` takes twice as long, in every process."""

import json
import os
import posixpath
import subprocess
from collections.abc import Mapping
from pathlib import Path

from boincwrap_tools import cache
from boincwrap_tools.errors import UserError
from boincwrap_tools.pack import probes

COMPILER = Path(probes.__file__).with_name("compiler.py")

# Options for Python. The columns, by which a traceback underlines a part of a line, are a fifth of
# a package's download.
WHOLE: tuple[str, ...] = ()
WITHOUT_COLUMNS = ("-Xno_debug_ranges",)
LEAN = (*WITHOUT_COLUMNS, "-OO")  # also without docstrings and assertions


def compile_all(
    python: Path, sources: Mapping[str, Path], scratch: Path, options: tuple[str, ...] = WHOLE
) -> dict[str, Path]:
    """Compile the sources into `scratch`, and return the bytecode files of those that compile.

    Both mappings are by the source's path in its tree, which is the only path that the bytecode
    records.
    """
    if not sources:
        return {}
    targets = {name: scratch / f"{cache.digest(name)}.pyc" for name in sorted(sources)}
    work = [(str(sources[name]), str(target), name) for name, target in targets.items()]
    variables = {k: v for k, v in os.environ.items() if not k.startswith("PYTHON")}
    result = subprocess.run(
        [python, "-sSB", *options, "-Wignore", COMPILER],
        input=json.dumps(work).encode(),
        env=variables | {"PYTHONHASHSEED": "0"},  # or the order in a frozenset differs
        capture_output=True,
    )
    if result.returncode:
        reason = result.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise UserError(f"the environment's Python does not run on this machine: {reason}")
    return {name: target for name, target in targets.items() if target.exists()}


def cached_path(name: str, version: str) -> str:
    """Where Python `version`, such as "3.12", looks for the bytecode of the source `name`."""
    folder, _, file = name.rpartition("/")
    tag = "cpython-" + version.replace(".", "")
    return posixpath.join(folder, "__pycache__", f"{file.removesuffix('.py')}.{tag}.pyc")
