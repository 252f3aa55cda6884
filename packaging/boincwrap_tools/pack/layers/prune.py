"""Which files of an environment a task does not need."""

import re
from collections.abc import Iterable, Mapping

from boincwrap.formats import globs
from boincwrap_tools.pack.layers import suites
from boincwrap_tools.pack.layers.items import Item

# Made again, or records of one installation. No `keep` brings these back.
_NEVER = globs.matcher(
    [
        *("__pycache__", "/conda-meta", "/CACHEDIR.TAG", "/pkgs", "/envs", "/.lock"),
        *("*.dist-info/direct_url.json", "*.dist-info/uv_cache.json", "*.dist-info/uv_build.json"),
        *("/bin/conda-unpack", "/bin/conda_unpack_progress.py", "/Scripts/conda-unpack*"),
        *("/bin/activate", "/bin/activate.*", "/bin/deactivate", "/bin/deactivate.*"),
        "site-packages/.lock",
    ]
)
_FOR_PEOPLE = globs.matcher(
    [
        *("/share/terminfo", "/lib/terminfo", "/lib/tk8*/demos", "/lib/t*8*/msgs"),
        *("/share/doc", "/share/man", "/man", "/share/info", "/share/gtk-doc", "/Tools"),
        *("site-packages/torch/test", "site-packages/torch/bin/*test*"),
        *("/etc/conda/test-files", "/lib/*.so.bak"),
    ]
)
_FOR_COMPILERS = globs.matcher(
    [
        *("/include", "/Library/include", "/lib/cmake", "/lib/pkgconfig", "/share/cmake*"),
        *("/compiler_compat", "site-packages/torch/include", "site-packages/torch/share/cmake"),
        *("/bin/*-conda*-linux-gnu-ld", "/*-conda*-linux-gnu/bin/ld"),
        *("/bin/protoc", "/bin/protoc-[0-9]*", "/bin/protoc-gen-upb*"),
        "site-packages/torch/bin/protoc*",
    ]
)
# With one of these a task can compile, as PyTensor and torch.compile do while they run.
_COMPILER = re.compile(
    r"(bin|Library/([\w-]+/)?bin)/([\w-]+-)?(gcc|g\+\+|gfortran|clang|rootcling)(\.exe)?"
    r"|.*/site-packages/(cupy|cppyy|ziglang)/__init__\.py"
)
# numba and CuPy link this one themselves.
_DEVICE_RUNTIME = re.compile(r"(^|/)(lib)?cudadevrt\.\w+$")
_STATIC_LIBRARY = (b"!<arch>\n", b"!<thin>\n")
_DEBUG_DATABASE = (b"Microsoft C/C++ ", b"BSJB")
_MAGIC_BYTES = 16
# Where uv leaves the commands of another platform's packages, with this machine's paths in them.
_STRAY_COMMANDS = re.compile(r".*/site-packages/bin/")

LICENCE = re.compile(r"(?i)(^|/)(licen[cs]es?|copying|copyright|notice)[^/]*(/|$)")


def prune(items: Mapping[str, Item], keep: Iterable[str], drop: Iterable[str]) -> dict[str, Item]:
    """The items that are shipped, given the globs of `environment.keep` and `environment.drop`."""
    is_kept, is_dropped = globs.matcher(keep), globs.matcher(drop)
    wanted = {
        path: item
        for path, item in items.items()
        if not (_NEVER(path) or _is_stray_command(path, items))
        if is_kept(path) or _is_licence(path) or not is_dropped(path)
    }
    unused_tests = suites.unused(wanted, is_kept)
    has_compiler = can_compile(wanted)

    def is_unneeded(path: str) -> bool:
        if path in unused_tests or _FOR_PEOPLE(path) or _is_debug_database(path, items):
            return True
        return not has_compiler and (_FOR_COMPILERS(path) or _is_static_library(path, items))

    return {
        path: item
        for path, item in wanted.items()
        if is_kept(path) or _is_licence(path) or not is_unneeded(path)
    }


def can_compile(paths: Iterable[str]) -> bool:
    return any(map(_COMPILER.fullmatch, paths))


def _is_licence(path: str) -> bool:
    return bool(LICENCE.search(path)) and not path.endswith(".py")


def _is_stray_command(path: str, items: Mapping[str, Item]) -> bool:
    folder = _STRAY_COMMANDS.match(path)
    return folder is not None and f"{folder[0]}__init__.py" not in items


def _is_static_library(path: str, items: Mapping[str, Item]) -> bool:
    """Tell by content, since AMBER's residue libraries also end in `.lib`."""
    if not path.endswith((".a", ".lib")) or _DEVICE_RUNTIME.search(path):
        return False
    return _first_bytes(path, items).startswith(_STATIC_LIBRARY)


def _is_debug_database(path: str, items: Mapping[str, Item]) -> bool:
    """Tell by content, since the Protein Data Bank's structures also end in `.pdb`."""
    return path.endswith(".pdb") and _first_bytes(path, items).startswith(_DEBUG_DATABASE)


def _first_bytes(path: str, items: Mapping[str, Item]) -> bytes:
    """How a file starts, or the file that a link leads to."""
    item = items.get(items[path].target)
    if not item or not item.source:
        return b""
    with open(item.source, "rb") as file:
        return file.read(_MAGIC_BYTES)
