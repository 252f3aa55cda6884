"""The layer with our `boinctask` package, and the hook that starts it in every process."""

from pathlib import Path

import boinctask
from boincwrap.formats.job import Layer
from boincwrap_tools import cache
from boincwrap_tools.pack.layers import bytecode, writer
from boincwrap_tools.pack.layers.items import Item

PACKAGE = Path(boinctask.__file__).parent
FOLDER = "boincwrap-site"  # in the environment, so that a task need not unpack it again
_SITECUSTOMIZE = b"import boinctask._bootstrap\n\nboinctask._bootstrap.install()\n"


def build(python: Path, version: str, quickly: bool = False) -> Layer:
    """Write it with bytecode for the app's Python, or each of its processes would compile it."""
    with cache.scratch() as scratch:
        (scratch / "hook").write_bytes(_SITECUSTOMIZE)
        sources = {f"{FOLDER}/sitecustomize.py": scratch / "hook"}
        for path in PACKAGE.rglob("*.py"):
            sources[f"{FOLDER}/{path.relative_to(PACKAGE.parent).as_posix()}"] = path
        compiled = bytecode.compile_all(python, sources, scratch, bytecode.WITHOUT_COLUMNS)
        contents = sources | {bytecode.cached_path(k, version): v for k, v in compiled.items()}
        items = [Item(name, path) for name, path in contents.items()]
        return writer.write("boinctask", items, quickly=quickly)
