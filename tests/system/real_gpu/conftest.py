import fcntl
import itertools

import pytest

from support import card, forking


@pytest.fixture(autouse=True)
def have_card_alone():
    """Tests share the card. One that calls this waits for the others, and then keeps them out."""
    with open(__file__) as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        yield lambda: fcntl.flock(lock, fcntl.LOCK_EX)


@pytest.fixture
def job(tmp_path):
    """Makes a `forking.Job` of a script that has the card. `modules` are imported beforehand."""
    numbers = itertools.count()

    def make(script, modules=(), **options):
        server = forking.server_in(card.prefix(), "torch", "torch._dynamo", *modules)
        folder = tmp_path / f"slot{next(numbers)}"
        return forking.Job(server, folder, script, device="cuda", **options)

    return make


@pytest.fixture
def gpu_task(workshop):
    """Makes a task of a GPU app version, into which the whole environment is packed."""

    def make(script, gpu=(), **tables):
        needs = {"memory_mb": 2048} | dict(gpu)
        target = {"cuda": {"platform": "x86_64-pc-linux-gnu", "gpu": needs}}
        environment = {"prefix": str(card.prefix())}
        return workshop.task_of(
            workshop.app(script, environment=environment, target=target, **tables)
        )

    return make
