"""One task's result, as any source gives it."""

import re
from dataclasses import dataclass

MAX_TEXT = 1 << 17  # the server stores half of this


@dataclass(frozen=True)
class Result:
    """Empty strings and None stand for what the source does not say."""

    name: str
    stderr: str
    exit_status: int | None = None
    host: str = ""
    platform: str = ""
    app_version: str = ""


@dataclass(frozen=True)
class Unreadable:
    name: str
    reason: str


def plain(text: str) -> str:
    """Without what could steer a terminal or reorder a line."""
    text = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", text)
    return "".join(c if c.isprintable() or c == "\n" else " " if c.isspace() else "?" for c in text)
