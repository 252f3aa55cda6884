"""The seal of a tree, which says that it is complete, and holds a *stamp* for each of its files.

A stamp is made of the file's size and times, so one `stat` tells whether anything has touched it.
"""

import json
import os
import stat
from collections.abc import Collection
from pathlib import Path

from boincwrap import files
from boincwrap.host import host

MISSING = -1


class Seal:
    """The seal of the tree in `folder`, whether or not there is one yet."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._file = folder.with_suffix(".seal")

    def exists(self) -> bool:
        return os.path.exists(self._file)

    def read(self) -> dict[str, int] | None:
        """Read each file's stamp. Return None unless the tree is sealed for its present path.

        A tree that was moved holds the wrong prefix. A seal that cannot be read raises OSError,
        since other tasks may be running from its tree.
        """
        try:
            seal = json.loads(files.read(self._file))
            return dict(seal["stamps"]) if seal["prefix"] == str(self._folder) else None
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return None

    def write(self, stamps: dict[str, int]) -> None:
        fields = {"prefix": str(self._folder), "stamps": stamps}
        files.write(self._file, json.dumps(fields).encode())

    def amend(self, stamps: dict[str, int]) -> None:
        """Write new stamps for files whose contents are the same, so keep the seal's `time`."""
        time = self.time()
        self.write(stamps)
        os.utime(self._file, ns=(time, time))

    def time(self) -> int:
        """Return a value that changes whenever a task has found the tree missing or touched."""
        found = status(str(self._file))
        return found.st_mtime_ns if found else MISSING

    def remove(self) -> None:
        self._file.unlink(missing_ok=True)
        host.sync_folder(self._folder.parent)


def statuses(folder: Path, paths: Collection[str]) -> dict[str, os.stat_result]:
    """Look at those of a tree's files that are there."""
    found = zip(paths, host.statuses(folder, paths), strict=True)
    return {path: each for path, each in found if each}


def missing(stamps: dict[str, int]) -> set[str]:
    """List the files that were gone already when they were stamped."""
    return {path for path, stamp in stamps.items() if stamp == MISSING}


def status(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except OSError:
        return None


def stamp(found: os.stat_result | None) -> int:
    if found is None:
        return MISSING
    if stat.S_ISDIR(found.st_mode):
        return 0
    # No program can set the change time back. It is shifted so as not to cancel an equal mtime.
    return found.st_size ^ found.st_mtime_ns ^ found.st_ctime_ns << 1
