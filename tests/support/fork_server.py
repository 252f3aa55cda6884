"""The far side of `support.forking`: `python fork_server.py [MODULE]...`, in a real prefix.

It imports the modules once. Then, for each line of JSON on stdin, it forks a child that runs a
script, and prints that child's exit status. boinctask is imported only in the children.
"""

import atexit
import contextlib
import gc
import glob
import importlib
import json
import os
import signal
import sys
import traceback
import types


def serve():
    del sys.path[0]  # this folder
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    gc.disable()
    for name in sys.argv[1:]:
        importlib.import_module(name)
    gc.freeze()  # or each child's collections would copy every page
    gc.enable()
    for line in sys.stdin:
        child = os.fork()
        if not child:
            os._exit(launch(**json.loads(line)))
        os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child, signal.SIGKILL)  # its workers, as the guardian would
        for path in glob.glob(f"/dev/shm/__KMP_REGISTERED_LIB_{child}_*"):
            os.unlink(path)  # OpenMP removes it only at a normal exit
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), file=answers)


def launch(argv, folder, log, variables, stop):
    os.setsid()
    signal.alarm(600)  # nothing else would end a child that hangs
    os.chdir(folder)
    os.environ.update(variables)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for stream in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT), stream)
    seed_like_a_new_process()
    sys.modules["stops"] = stops(stop)
    sys.argv = argv
    status = 0
    try:
        importlib.import_module("boinctask._bootstrap").install()
        run_entrypoint(argv[0])
    except SystemExit as leaving:
        status = leaving.code if isinstance(leaving.code, int) else int(bool(leaving.code))
    except BaseException:
        traceback.print_exc()
        status = 1
    # Enough of Python's shutdown to close the script's files. All of it would take a second.
    atexit._run_exitfuncs()
    vars(sys.modules["__main__"]).clear()
    gc.collect()
    return status


def run_entrypoint(script):
    sys.modules["the server"] = sys.modules["__main__"]  # its globals are still in use
    importlib.import_module("boinctask._bootstrap.__main__")._run("script", script)


def seed_like_a_new_process():
    if "torch" in sys.modules:
        sys.modules["torch"].seed()
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()


def stops(stop):
    """The module whose `here()` marks the places in a script at which a test may stop it."""
    module, passed = types.ModuleType("stops"), 0

    def here():
        nonlocal passed
        passed += 1
        if stop == ["kill", passed]:
            os.kill(os.getpid(), signal.SIGKILL)
        elif stop == ["quit", passed]:
            from boinctask import _task, _wire

            _task.board[_wire.STOP] = 1

    module.here = here
    return module


if __name__ == "__main__":
    serve()
