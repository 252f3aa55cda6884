"""Real torch under the launcher: what it raises, and the threads that it takes."""

import json
import os
import re
import textwrap

import pytest

from support.scripts import NO_COLLECTOR
from support.tasks import TORCH

KILL = "os.kill(os.getpid(), signal.SIGKILL)"


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (f"load(lambda: {KILL})", "worker-died"),
        ("load(lambda: os.kill(os.getpid(), signal.SIGBUS))", "shared-memory-full"),
        ("load(lambda: open('/dev/full', 'wb', 0).write(b'x'))", "disk-full"),
        ("load(lambda: {}['label'])", "app-error"),
        (
            "load(lambda: torch._check(False, lambda: 'CUDA error: initialization error'))",
            "app-error",
        ),
        ("torch.empty(1 << 50)", "out-of-memory"),
        ("torch.distributions.Categorical(logits=torch.tensor([float('nan')] * 2))", "numerical"),
        ("torch.zeros(1).cuda()", "bad-environment"),
        ("torch.save(numpy.random.get_state(), 'c'); torch.load('c')", "cannot-resume"),
        (
            "torch.save(torch.zeros(9999), 'c'); os.truncate('c', 20000); torch.load('c')",
            "cannot-resume",
        ),
        ("open('c', 'w').close(); torch.load('c')", "cannot-resume"),
        ("torch.save(torch.zeros(9999), '/dev/full')", "app-error"),  # the slot's disk has room
    ],
)
def test_what_torch_really_raises(workshop, body, cause):
    script = textwrap.dedent("""
        import os, signal, numpy, torch
        def load(fault):
            list(torch.utils.data.DataLoader(range(4), num_workers=1, collate_fn=lambda _: fault()))
    """)
    task = workshop.task(NO_COLLECTOR + script + body, TORCH, run={"max_restarts": 0})
    found = task.run()
    assert found.cause == cause, task.stderr
    assert "label" not in body or found.detail == "KeyError: 'label' at train.py:6"


def test_a_gpu_task_never_falls_back_to_the_cpu(workshop):
    task = workshop.task(
        NO_COLLECTOR
        + "import torch\nopen('out', 'w').write('cuda' if torch.cuda.is_available() else 'cpu')",
        TORCH,
    )
    assert task.succeed() == "cpu"
    again = workshop.task_of(task.app)
    assert "Torch not compiled with CUDA" in again.run(gpu_type="NVIDIA", gpu_device_num=0).detail


def test_torch_and_numpy_keep_to_the_budget_in_the_script_and_its_workers(workshop):
    script = """
        import ctypes, json, multiprocessing, numpy, os, torch

        def pools():
            torch.randn(300, 300) @ torch.randn(300, 300)
            blas = ctypes.CDLL("libopenblas.so.0").openblas_get_num_threads()
            return torch.get_num_threads(), blas, torch.get_num_interop_threads()

        if __name__ == "__main__":
            torch.set_num_interop_threads(5)
            if os.cpu_count() == 1:
                torch.set_num_threads(os.cpu_count() // 2)
            own = pools()
            contexts = map(multiprocessing.get_context, ("fork", "spawn"))
            fork, spawn = (context.Pool(1).apply(pools) for context in contexts)
            json.dump([own, fork[:2], spawn], open("out", "w"))
    """
    script = NO_COLLECTOR + textwrap.dedent(script)
    assert json.loads(workshop.task(script, TORCH).succeed(ncpus=2)) == [
        [2, 2, 2],
        [1, 1],
        [1, 1, 1],
    ]
    assert json.loads(workshop.task(script, TORCH).succeed(ncpus=1))[0] == [1, 1, 1]


def test_a_killed_script_leaves_no_shared_tensor(workshop):
    script = """
        import glob, os, signal, torch
        held = [torch.zeros(9).share_memory_()]
        torch.multiprocessing.set_sharing_strategy("file_system")
        held.append(torch.zeros(9).share_memory_())
        print("made:", *glob.glob(f"/dev/shm/*_{os.getpid()}_*"))
        os.kill(os.getpid(), signal.SIGKILL)
    """
    task = workshop.task(script, TORCH, run={"max_restarts": 0})
    task.run()
    made = re.findall(r"/dev/shm/\w+", task.stderr)
    assert any("torch_" in path for path in made), task.stderr
    assert not [path for path in made if os.path.exists(path)]
