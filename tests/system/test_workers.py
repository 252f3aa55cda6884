"""The common ways to start workers, with the real libraries. A dead worker gets its true cause."""

import textwrap

import pytest

from support.scripts import NO_COLLECTOR
from support.system import loopback_only
from support.tasks import PYTHON, TORCH

LIBRARIES = PYTHON + "  - pip:\n      - scikit-learn\n      - distributed\n"

# In the first attempt, one worker is killed from outside in the middle of its work.
PRELUDE = """
import os

def square(number):
    if number == 2 and not os.path.exists("struck"):
        open("struck", "w").close()
        os.system(f"kill -9 {os.getpid()}")
    return number * number

def main():
{}

if __name__ == "__main__":
    open("out", "w").write(str(main()))
"""

WAYS = {
    "joblib": """
        from joblib import Parallel, delayed
        return Parallel(n_jobs=2)(delayed(square)(n) for n in range(4))
    """,
    "scikit-learn": """
        from sklearn.dummy import DummyRegressor
        from sklearn.model_selection import cross_val_score
        def score(model, x, y):
            return square(int(y[0]))
        data = [[0]] * 4, range(4)
        found = cross_val_score(DummyRegressor(), *data, cv=4, n_jobs=2, scoring=score)
        return [int(each) for each in found]
    """,
    "concurrent.futures": """
        from concurrent.futures import ProcessPoolExecutor
        from multiprocessing import get_context
        with ProcessPoolExecutor(2, get_context("spawn")) as pool:
            return list(pool.map(square, range(4)))
    """,
    "dask": """
        from distributed import Client
        with Client(n_workers=1, dashboard_address=None) as client:
            return client.gather(client.map(square, range(4)))
    """,
}

RANKS = """
import os, torch.distributed as dist
dist.init_process_group("gloo")
if dist.get_rank() == 1 and not os.path.exists("struck"):
    open("struck", "w").close()
    {fault}
ranks = [None, None]
dist.all_gather_object(ranks, dist.get_rank())
if dist.get_rank() == 0:
    open("out", "w").write(str(ranks))
dist.barrier()
dist.destroy_process_group()
"""
TORCHRUN = {
    "entrypoint": "torchrun",
    "args": ["--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2", "train.py"],
}


def script_of(way):
    return PRELUDE.replace("{}", textwrap.indent(textwrap.dedent(WAYS[way]), "    "))


@pytest.mark.parametrize("way", WAYS)
def test_a_killed_worker_costs_one_restart_and_the_others_end_cleanly(workshop, way):
    task = workshop.task(script_of(way), LIBRARIES)
    assert task.succeed(ncpus=2, through=loopback_only()) == "[0, 1, 4, 9]"
    assert (task.summary.retries, task.summary.notes) == ({"worker-died": 1}, ())
    assert "was killed by SIGKILL" in task.stderr


def test_with_no_restart_joblibs_own_error_is_only_a_symptom(workshop):
    found = workshop.task(script_of("joblib"), LIBRARIES, run={"max_restarts": 0}).run(ncpus=2)
    assert (found.cause, "SIGKILL" in found.detail) == ("worker-died", True)
    assert "TerminatedWorkerError" in found.symptom


def torchrun(workshop, fault):
    script = NO_COLLECTOR + RANKS.format(fault=fault)
    return workshop.task(script, TORCH, app=TORCHRUN, run={"env": {"GLOO_SOCKET_IFNAME": "lo"}})


def test_a_killed_rank_under_torchrun_is_a_dead_worker(workshop):
    task = torchrun(workshop, 'os.system(f"kill -9 {os.getpid()}")')
    assert task.succeed(ncpus=2, through=loopback_only()) == "[0, 1]"
    assert (task.summary.retries, task.summary.notes) == ({"worker-died": 1}, ())


def test_a_ranks_own_exception_is_the_cause(workshop):
    found = torchrun(workshop, "{}['rank']").run(ncpus=2, through=loopback_only())
    assert found.cause == "app-error"
    assert "KeyError: 'rank' at train.py:7" in found.detail
