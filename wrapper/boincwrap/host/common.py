"""The records that both operating systems fill in."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Space:
    device: int
    bytes: int
    inodes: int | None  # None where the file system has no limit


@dataclass(frozen=True)
class Launch:
    command: list[str] | str  # only Windows takes a line that is not split
    variables: dict[str, str]
    directory: Path
    priority: int | None = None  # BOINC's scale, from 0 for idle to 4; None inherits ours
    stdin: str = ""  # files to redirect to
    stdout: str = ""
    stderr: str = ""
    use_tstp: bool = False  # suspend by a signal that a program can catch


@dataclass(frozen=True)
class Member:
    """A process of a tree, at one moment."""

    pid: int
    name: str
    memory: int
    status: int | None = None  # if it has ended and nobody has collected it


OnExit = Callable[[int, int], None]
"""Receives a pid and its status, negative for a signal, from another thread."""
