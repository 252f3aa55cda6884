"""Which of an environment's test suites nothing else in it uses.

Sources are searched and not parsed, because they may be for a later Python than this one. So an
import in a comment or a docstring may count too, which only makes the download larger.
"""

import posixpath
import re
from collections.abc import Callable, Iterator, Mapping

from boincwrap_tools.pack.layers.items import Item

_TESTS = re.compile(r".*?/site-packages/.+?/tests(?=/|$)")
# Python's own suite, and two more of its packages that are treated like one.
_PYTHONS_OWN = re.compile(r"(lib/python3[^/]*|Lib)/(test|idlelib|ensurepip)(?=/|$)")
_TEST_MODULE = re.compile(r"/(test[^/]*|[^/]*_tests?|conftest)\.py$")
_MODULE = re.compile(r"\.(py|so|pyd)$")

# Few modules hold any of these, and the others need no closer look.
_HINTS = ("import test", "from test", "idlelib", "ensurepip")
_TESTS_OUTSIDE_PROSE = re.compile(r"tests\b(?<!\wtests)(?<!\w tests)")
_IMPORT = re.compile(
    r"(?m)(?:^|[;:])[ \t]*(?:from[ \t]*(?P<base>[\w.]+)[ \t]+)?import\b[ \t]*"
    r"(?P<names>\([^)]*\)|[^\n;]*)"
)
_NAME_IN_LIST = re.compile(r"(?:^\(?|,)\s*([\w.]+|\*)")
_COMMENT = re.compile(r"#.*")
_QUOTED_MODULE = re.compile(r"""["']([\w.]*\.tests(?:\.\w+)*)["':]""")
_QUOTED_PATH = re.compile(r"""["'](?:\.*/)*((?:[\w-]+/)*tests)["'/]""")


def unused(items: Mapping[str, Item], is_kept: Callable[[str], bool]) -> set[str]:
    """The paths of the test suites' files that can be left out.

    A suite stays whole if other code imports from it, and its data stays if other code names
    its folder. What `is_kept` counts as other code.
    """
    suites = _suites(items)
    imported: set[str] = set()
    read: set[str] = set()
    waiting = [path for path in items if is_kept(path) or _is_library_code(path, suites)]
    seen = set(waiting)
    while waiting:
        path = waiting.pop()
        source = items[path].source
        if not source or not path.endswith(".py"):
            continue
        text = source.read_text("utf-8", errors="replace")
        if path not in suites and not _may_use_a_suite(text):
            continue
        read.update(_named_folders(path, text))
        for stem in set(_imported_stems(path, text)):
            imported.add(_suite_of(stem))
            modules = {f"{stem}.py", f"{stem}/__init__.py"}
            unseen = {each for each in modules if each in suites and each not in seen}
            seen |= unseen
            waiting += unseen
    return {
        path
        for path, suite in suites.items()
        if suite not in imported and (suite not in read or _MODULE.search(path))
    }


def _suites(items: Mapping[str, Item]) -> dict[str, str]:
    """The folder of each file that belongs to a suite. A `tests` folder with no tests is none."""
    folders = {path: folder for path in items if (folder := _suite_of(path))}
    real = {
        folder
        for path, folder in folders.items()
        if _TEST_MODULE.search(path) or _PYTHONS_OWN.match(path)
    }
    return {path: folder for path, folder in folders.items() if folder in real}


def _suite_of(path: str) -> str:
    found = ("/tests" in path and _TESTS.match(path)) or _PYTHONS_OWN.match(path)
    return found[0] if found else ""


def _is_library_code(path: str, suites: Mapping[str, str]) -> bool:
    # Only pytest loads a conftest.py.
    return "/site-packages/" in path and path not in suites and not path.endswith("/conftest.py")


def _may_use_a_suite(text: str) -> bool:
    return any(hint in text for hint in _HINTS) or bool(_TESTS_OUTSIDE_PROSE.search(text))


def _named_folders(path: str, text: str) -> Iterator[str]:
    """Yield each folder that a quoted path ending in `tests` may mean, in the module at `path`."""
    for named in set(_QUOTED_PATH.findall(text)):
        folder = path
        while folder := posixpath.dirname(folder):
            yield f"{folder}/{named}"


def _imported_stems(path: str, text: str) -> Iterator[str]:
    """Yield where the modules that this one imports may be, and their packages, without suffix."""
    standard_library = "Lib" if path.startswith("Lib/") else "/".join(path.split("/")[:2])
    for name in set(_imported_names(text)):
        parts = name.lstrip(".").split(".")
        level = len(name) - len(name.lstrip("."))
        if level:
            roots = [path.rsplit("/", level)[0]]
        else:
            roots = [standard_library, f"{standard_library}/site-packages"]
        for root in roots:
            for count in range(1, len(parts) + 1):
                yield "/".join([root, *parts[:count]])


def _imported_names(text: str) -> Iterator[str]:
    """Yield the dotted names that a source imports anywhere, a relative one with its dots."""
    code = _COMMENT.sub("", text.replace("\\\n", " "))
    for statement in _IMPORT.finditer(code):
        base = statement["base"] or ""
        dot = "." if base.strip(".") else ""
        yield from (base + dot + name for name in _NAME_IN_LIST.findall(statement["names"]))
    yield from _QUOTED_MODULE.findall(text)  # for importlib
