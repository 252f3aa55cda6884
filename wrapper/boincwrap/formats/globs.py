"""The globs of `app.toml`: an output's `files`, `app.exclude`, `environment.keep` and `drop`."""

import fnmatch
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePosixPath

from boincwrap.host import host

_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
_WILDCARD_OR_SET = r"(\*\*/|\*\*|\*|\?|\[!?[^]/]+\])"


def matcher(patterns: Iterable[str], ignore_case: bool = False) -> Callable[[str], bool]:
    """Make a test of whether a path matches any of the patterns.

    A pattern matches at any depth unless it starts with `/`, and takes in all below a folder.
    """
    flags = re.DOTALL | re.IGNORECASE if ignore_case else re.DOTALL
    paths = [re.sub(r"^\./", "/", pattern.replace("\\", "/")) for pattern in patterns]
    at_top = _any_of(path for path in paths if path.startswith("/"))
    anywhere = _any_of(path for path in paths if not path.startswith("/"))
    expression = re.compile(f"(?:{at_top}|(?:.*/)?{anywhere})(?:/|$)", flags)
    return lambda path: bool(expression.match(path))


def starts_plainly(pattern: str) -> bool:
    """Tell whether the first part of a pattern's path is a name without wildcards."""
    return not re.search(_WILDCARD_OR_SET, "".join(PurePosixPath(pattern).parts[:1]))


def escape(name: str) -> str:
    """Make a pattern that matches just this name."""
    return re.sub(r"[*?[]", r"[\g<0>]", name)


def select(folder: Path, patterns: Iterable[str]) -> set[str]:
    """Find the files that match, and all below a folder that does. Patterns start at `folder`.

    As in `Path.glob`, `**` follows no link, and a pattern that ends in `/` matches only folders.
    """
    found: set[str] = set()
    for pattern in patterns:
        parts = PurePosixPath(pattern).parts
        # A folder brings all that is below it anyway.
        is_folder_only = pattern.endswith("/") or parts[-1:] == ("**",)
        for path in _matching(folder, parts[:-1] if parts[-1:] == ("**",) else parts):
            if os.path.isdir(path):
                matches = list(_matching(path, ("**", "*")))
            else:
                matches = [] if is_folder_only else [path]
            found |= {
                each.relative_to(folder).as_posix() for each in matches if os.path.isfile(each)
            }
    return found


def _matching(path: Path, parts: tuple[str, ...]) -> Iterator[Path]:
    """Yield the files and folders to which the parts of a pattern lead from `path`."""
    if not parts:
        yield path
    elif parts[0] != "**":
        matches = re.compile(fnmatch.translate(parts[0]), re.I if host.IGNORES_CASE else 0).match
        for entry in _entries(path):
            if matches(entry.name):
                yield from _matching(path / entry.name, parts[1:])
    elif os.path.isdir(path):
        yield from _matching(path, parts[1:])
        for entry in _entries(path):
            if entry.is_dir(follow_symlinks=False):
                yield from _matching(path / entry.name, parts)


def _entries(path: Path) -> list[os.DirEntry[str]]:
    if not os.path.isdir(path):
        return []
    try:
        with os.scandir(path) as listing:
            return list(listing)
    except (PermissionError, FileNotFoundError):  # the script may still be at work
        return []


def _any_of(patterns: Iterable[str]) -> str:
    alternatives = [_translate(pattern) for pattern in patterns]
    return f"(?:{'|'.join(alternatives)})" if alternatives else "(?!)"


def _translate(pattern: str) -> str:
    pieces = re.split(_WILDCARD_OR_SET, pattern.strip("/"))
    return "".join(
        _translate_wildcard(piece) if number % 2 else re.escape(piece)
        for number, piece in enumerate(pieces)
    )


def _translate_wildcard(piece: str) -> str:
    if piece in _WILDCARDS:
        return _WILDCARDS[piece]
    # A set, such as [!a-z].
    return "(?!/)" + fnmatch.translate(piece).removesuffix(r"\Z").removesuffix(r"\z")
