"""Prepares every Python process of a task, whether or not the script imports boinctask.

`pack` ships a `sitecustomize` module that calls `install`, and the launcher puts it on PYTHONPATH.
"""

from __future__ import annotations

import json
import os
import sys

from .. import _task
from .._wire import AUDIT_VARIABLE, AUTO_VARIABLE, LINKED_VARIABLE, REPRODUCIBLE_VARIABLE
from . import children, evidence, finishing, gpu, offline, signals, threads, time_outs, writes

MAIN_VARIABLE = "BOINCTASK_MAIN"


def install() -> None:
    if not _task.grant:
        return
    # The launcher names a folder through /proc if its path has a colon. That name will not last.
    sys.path[:] = [
        os.path.realpath(each) if each.startswith("/proc/") else each for each in sys.path
    ]
    # The entrypoint's process sets the variable, and is still the main one if it calls exec.
    is_main = os.environ.get(MAIN_VARIABLE, str(os.getpid())) == str(os.getpid())
    threads.install(_task.grant, is_main)
    evidence.install(is_main)
    if sys.platform == "linux":
        from . import shared_memory

        shared_memory.install()
    children.install()
    signals.install()
    time_outs.install()
    writes.install()
    offline.install()
    if is_main:
        finishing.install()
    if is_main and _task.grant.device == "cuda":
        gpu.install()
    if folders := os.environ.get(LINKED_VARIABLE):
        from . import linked

        linked.install(*json.loads(folders))
    if REPRODUCIBLE_VARIABLE in os.environ:
        from . import reproducible

        reproducible.install()
    if AUTO_VARIABLE in os.environ:
        from .. import _auto

        _auto.install()
    if log := os.environ.get(AUDIT_VARIABLE):
        from . import audit

        audit.install(log, os.path.dirname(os.path.dirname(log)), is_main)
