"""Searches on two cores. Threads could not, since they would wait for the interpreter in turn."""

import contextlib
import os
import signal
from collections.abc import Callable, Sequence
from typing import NoReturn

_Search = Callable[[Sequence[str]], set[str]]

_FEWEST_TO_SHARE = 3000  # fewer take only a few milliseconds


def search(find: _Search, paths: Sequence[str]) -> set[str]:
    """Have a copy of this process go through half of the paths.

    That copy only tells whether it has found nothing. If it ends in any other way, or cannot be
    started, its half is searched here too.
    """
    if len(paths) < _FEWEST_TO_SHARE:
        return find(paths)
    ours, theirs = paths[: len(paths) // 2], paths[len(paths) // 2 :]
    try:
        helper = os.fork()
    except OSError:
        return find(paths)
    if not helper:
        _help(find, theirs)
    try:
        found = find(ours)
    finally:
        has_found_nothing = _succeeds(helper)
    return found if has_found_nothing else found | find(theirs)


def _help(find: _Search, paths: Sequence[str]) -> NoReturn:
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # the launcher's to obey
        os._exit(1 if find(paths) else 0)
    finally:
        os._exit(1)


def _succeeds(child: int) -> bool:
    with contextlib.suppress(ChildProcessError):  # the launcher was started with SIGCHLD ignored
        return os.waitpid(child, 0)[1] == 0
    return False
