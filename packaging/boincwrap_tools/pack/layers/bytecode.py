"""Precompiles Python files. Without it `import torch` takes twice as long, in every process."""

import contextlib
import json
import os
import posixpath
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from boincwrap_tools import cache
from boincwrap_tools.errors import UserError
from boincwrap_tools.pack import probes

COMPILER = Path(probes.__file__).with_name("compiler.py")


class Options(NamedTuple):
    of_python: tuple[str, ...] = ()
    of_compiler: tuple[str, ...] = ()


WHOLE = Options()
# The columns, by which a traceback underlines a part of a line, are a fifth of the download.
WITHOUT_COLUMNS = Options(("-Xno_debug_ranges",))
LEAN = Options((*WITHOUT_COLUMNS.of_python, "-OO"))  # also without docstrings and assertions
# Bytecode that came with a source is taken as it is. It has columns, and holds another's path.
QUICK = WITHOUT_COLUMNS._replace(of_compiler=("--reuse",))


def compile_all(
    python: Path, sources: Mapping[str, Path], scratch: Path, options: Options = WHOLE
) -> dict[str, Path]:
    """Compile the sources into `scratch`, and return the bytecode files of those that compile.

    Both mappings are by the source's path in its tree, which is the only path that the bytecode
    records.
    """
    if not sources:
        return {}
    with _compiler(python, sources, scratch, options) as compiler:
        complaint = compiler.communicate()[1].decode(errors="replace")
    if compiler.returncode:
        reason = complaint.strip().rpartition("\n")[2]
        raise UserError(f"the environment's Python does not run on this machine: {reason}")
    return _compiled(sources, scratch)


@contextlib.contextmanager
def compiling_meanwhile(
    python: Path, sources: Mapping[str, Path], scratch: Path, options: Options
) -> Iterator[dict[str, Path]]:
    """Compile as many as can be done while the block runs. After it, the mapping holds those."""
    done: dict[str, Path] = {}
    if not sources:
        yield done
        return
    with _compiler(python, sources, scratch, options):
        yield done
    done |= _compiled(sources, scratch)


@contextlib.contextmanager
def _compiler(
    python: Path, sources: Mapping[str, Path], scratch: Path, options: Options
) -> Iterator[subprocess.Popen[bytes]]:
    """Run the compiler for no longer than the block. It leaves no file half written."""
    work = [(str(sources[name]), str(_target(name, scratch)), name) for name in sorted(sources)]
    variables = {k: v for k, v in os.environ.items() if not k.startswith("PYTHON")}
    with tempfile.TemporaryFile(dir=scratch) as listing:
        listing.write(json.dumps(work).encode())
        listing.seek(0)
        with subprocess.Popen(
            [python, "-sSB", *options.of_python, "-Wignore", COMPILER, *options.of_compiler],
            env=variables | {"PYTHONHASHSEED": "0"},  # or the order in a frozenset differs
            stdin=listing,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
        ) as compiler:
            try:
                yield compiler
            finally:
                compiler.kill()


def _target(name: str, scratch: Path) -> Path:
    return scratch / f"{cache.digest(name)}.pyc"


def _compiled(names: Iterable[str], scratch: Path) -> dict[str, Path]:
    return {name: path for name in sorted(names) if (path := _target(name, scratch)).exists()}


def cached_path(name: str, version: str) -> str:
    """Where Python `version`, such as "3.12", looks for the bytecode of the source `name`."""
    folder, _, file = name.rpartition("/")
    tag = "cpython-" + version.replace(".", "")
    return posixpath.join(folder, "__pycache__", f"{file.removesuffix('.py')}.{tag}.pyc")
