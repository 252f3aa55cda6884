"""The globs of `app.exclude`, `environment.keep` and `environment.drop`."""

import re
from collections.abc import Callable, Iterable

_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


def matcher(patterns: Iterable[str]) -> Callable[[str], bool]:
    """A pattern matches at any depth unless it starts with `/`, and takes in all below a folder."""
    expression = re.compile("|".join(map(_translate, patterns)) or "(?!)")
    return lambda path: bool(expression.search(path))


def _translate(pattern: str) -> str:
    pattern = re.sub(r"^\./", "/", pattern.replace("\\", "/"))
    parts = re.split(r"(\*\*/|\*\*|\*|\?|\[[\w-]+\])", pattern.strip("/"))
    body = "".join(
        _WILDCARDS.get(part, part) if number % 2 else re.escape(part)
        for number, part in enumerate(parts)
    )
    return f"{'^' if pattern.startswith('/') else '(?:^|/)'}{body}(?:/|$)"
