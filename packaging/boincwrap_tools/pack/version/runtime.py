"""The launcher's own small Python, as app files that the client lays out in the slot."""

import io
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import boinctask
import boincwrap
from boincwrap import archives, files, quick_imports
from boincwrap.formats import layout
from boincwrap_tools import cache
from boincwrap_tools.app_version import AppFile
from boincwrap_tools.pack.layers import bytecode, elf
from boincwrap_tools.pack.sources import install, solving
from boincwrap_tools.pack.sources.lock import AppLock
from boincwrap_tools.pack.sources.request import Request
from boincwrap_tools.pack.sources.spec import Spec
from boincwrap_tools.platforms import LINUX, WINDOWS, Platform

_VERSION = "{}.{}".format(*quick_imports.PYTHON)
_SPEC = Spec(
    Path(__file__).with_name("the launcher's Python"),
    (f"python={_VERSION}",),
    pip=("psutil>=7,<8", "zstandard>=0.23"),
)
_GLIBC = "2.17"

_EXTENSIONS = frozenset(
    (
        "_bisect _blake2 _bz2 _ctypes _hashlib _heapq _json _lzma _opcode _pickle "
        "_posixsubprocess _queue _random _sha512 _socket _struct _typing array binascii fcntl "
        "math mmap resource select termios zlib"
    ).split()
)
_UNUSED = re.compile(
    r"(site-packages|test|idlelib|tkinter|turtle|lib2to3|distutils|ensurepip|unittest|pydoc|asyncio"
    r"|email|http|xml|multiprocessing|concurrent|sqlite3|venv|wsgiref|curses|dbm|logging|msilib"
    r"|zoneinfo|tomllib|html|config-|_sysconfig|_pydecimal|_pyio|doctest|mailbox|pdb|argparse"
    r"|optparse|pickletools|imaplib|smtp|nntplib|ssl|statistics|configparser|urllib/request"
    r"|__p?hello|_aix|_osx|aifc|antigravity|asynchat|asyncore|bdb|cProfile|cgi|chunk|cmd|codeop|colorsys"
    r"|compileall|crypt|decimal|fileinput|fractions|ftplib|imghdr|mailcap|mimetypes|modulefinder"
    r"|netrc|plistlib|poplib|profile|pstats|pyclbr|rlcompleter|shelve|sndhdr|socketserver|sunau"
    r"|tabnanny|telnetlib|timeit|uuid|wave|webbrowser|xdrlib|zipapp|ctypes/macholib|json/tool"
    r"|_markupbase|getopt|getpass|graphlib|pipes|pty|sched|symtable|trace\.|uu\."
    r"|importlib/(metadata|resources|readers|simple))"
    # Only the app's Python runs these.
    r"|boinctask/(_(auto|bootstrap|frameworks|graph)/|huggingface|lightning|sb3)"
    r"|boinctask/_(batches|checkpoint|format1|gpu|loops|metrics|place|registered|saver)"
    r"|boinctask/_(state|storage)"
    r"|boinctask/_files/(keeper|rollback|taking)"
    r"|.*/(tests?|cffi)\b|.*(backend_cffi|_ps(aix|bsd|osx|sunos))"
)
# Every launch imports these, and inflating them would be a tenth of its imports' time.
_ALWAYS_IMPORTED = re.compile(
    r"(collections|ctypes|json|re)/"
    r"|(_weakrefset|contextlib|copy|copyreg|dataclasses|enum|fnmatch|functools|hashlib|heapq"
    r"|operator|pathlib|platform|queue|reprlib|shlex|signal|threading|types|typing|weakref)\."
)
_WINDOWS_LIBRARIES = re.compile(
    r"(?i)python(3|311)\.dll|vcruntime140(_1)?\.dll|zlib\.dll"
    r"|Library/bin/(libcrypto-.*|ffi-\d+|libbz2|liblzma)\.dll"
)


@dataclass(frozen=True)
class _Runtime:
    files: dict[str, str]  # physical names, by their paths below `layout.RUNTIME`


def python(platform: Platform) -> str:
    """The path of the launcher's interpreter, relative to the slot."""
    return f"{layout.RUNTIME}/{platform.python}"


def build(platform: Platform, lock: AppLock) -> list[AppFile]:
    """The files of the launcher and its Python, from the cache if they have been built before."""
    request = Request(_SPEC, platform, _GLIBC)
    name = f"launcher {platform.subdir}"
    sources = [Path(each.__file__ or "").parent for each in (boincwrap, boinctask)]
    code = cache.code_digest(__file__, elf.__file__, bytecode.__file__, bytecode.COMPILER, *sources)
    earlier = lock.get(name)
    locked = solving.solve(request, earlier)
    found = cache.recall(_Runtime, cache.digest(locked, code)) if locked is earlier else None
    if found is None:
        with cache.scratch() as scratch:
            locked = install.install(request, locked, earlier, scratch / "prefix")
            key = cache.digest(locked, code)
            found = cache.remember(_Runtime, key, lambda: _assemble(platform, scratch, sources))
    lock.put(name, locked)
    return [
        AppFile(
            cache.file(physical),
            f"{layout.RUNTIME}/{path}",
            copy_file=True,
            gzip=True,
            executable=path == platform.python,
        )
        for path, physical in found.files.items()
    ]


def _assemble(platform: Platform, scratch: Path, own_packages: list[Path]) -> _Runtime:
    """Pick what the launcher needs from the prefix in `scratch`, and keep it in the cache."""
    prefix = scratch / "prefix"
    library = prefix / platform.standard_library(_VERSION)
    site = library / "site-packages"
    compiler = install.local_python(prefix, platform)

    def compiled(root: Path, *folders: Path) -> dict[str, Path]:
        found = {p.relative_to(root).as_posix(): p for each in folders for p in each.rglob("*.py")}
        used = {name: path for name, path in found.items() if _is_used(name, platform)}
        made = bytecode.compile_all(compiler, used, scratch, bytecode.LEAN)
        return {f"{name}c": path for name, path in made.items()}

    seldom = compiled(library, library)
    always = {name: seldom.pop(name) for name in list(seldom) if _ALWAYS_IMPORTED.match(name)}
    for each in own_packages:
        always |= compiled(each.parent, each)
    # A package with an extension module cannot be imported from a zip.
    loose = compiled(site, *(site / name for name in _packages(platform)))
    binaries = _windows_binaries if platform.is_windows else _linux_binaries
    contents = {
        "stdlib.zip": _zip(seldom),
        "launcher.zip": _zip(always, zipfile.ZIP_STORED),
        **{f"site/{name}": path.read_bytes() for name, path in loose.items()},
        **dict(binaries(prefix, library)),
    }
    return _Runtime(
        {
            path: cache.keep_bytes(data, f"boincwrap-{Path(path).name}")
            for path, data in sorted(contents.items())
        }
    )


def _is_used(module: str, platform: Platform) -> bool:
    other_system = "posix" if platform.is_windows else "windows"
    return not (_UNUSED.match(module) or module.startswith(f"boincwrap/host/{other_system}/"))


def _packages(platform: Platform) -> tuple[str, ...]:
    return ("psutil", "zstandard") if platform.is_windows else ("zstandard",)


def _zip(members: dict[str, Path], method: int = zipfile.ZIP_DEFLATED) -> bytes:
    buffer = io.BytesIO()
    archives.write_zip(buffer, members, files.unpaced, method)
    return buffer.getvalue()


def _extensions(folder: Path, site: Path, platform: Platform) -> dict[str, Path]:
    """The extension modules that the launcher needs, by their paths in the runtime."""
    suffix = ".pyd" if platform.is_windows else ".so"
    found = {
        f"dynload/{p.name}": p
        for p in folder.glob(f"*{suffix}")
        if p.name.partition(".")[0] in _EXTENSIONS
    }
    for name in _packages(platform):
        found |= {
            f"site/{name}/{p.name}": p
            for p in (site / name).glob(f"*{suffix}")
            if "cffi" not in p.name
        }
    return found


def _linux_binaries(prefix: Path, library: Path) -> Iterator[tuple[str, bytes]]:
    """Yield the interpreter, its extension modules, and the libraries that they load."""
    # The modules look for their libraries two folders up, and the interpreter in `../lib`.
    found = _extensions(library / "lib-dynload", library / "site-packages", LINUX)
    waiting = {
        name.replace("dynload/", "lib/python/dynload/"): path for name, path in found.items()
    }
    waiting["bin/python"] = prefix / "bin/python"
    done = set()
    while waiting:
        name, path = waiting.popitem()
        done.add(name)
        yield name, bytes(elf.without_symbols(path) or path.read_bytes())
        for needed in (f"lib/{each}" for each in elf.needs(path).libraries):
            if needed not in done and (prefix / needed).exists():
                waiting[needed] = prefix / needed
    yield "bin/python._pth", b"../launcher.zip\n../stdlib.zip\n../lib/python/dynload\n../site\n"


def _windows_binaries(prefix: Path, library: Path) -> Iterator[tuple[str, bytes]]:
    """Yield the interpreter, its extension modules, and the DLLs that they load."""
    found = _extensions(prefix / "DLLs", library / "site-packages", WINDOWS)
    found["python.exe"] = prefix / "python.exe"
    for path in prefix.rglob("*.dll"):
        if _WINDOWS_LIBRARIES.fullmatch(path.relative_to(prefix).as_posix()):
            found[path.name] = path
    yield from ((name, path.read_bytes()) for name, path in found.items())
    yield "python._pth", b"launcher.zip\r\nstdlib.zip\r\ndynload\r\nsite\r\n"
