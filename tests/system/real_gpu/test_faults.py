"""What a real card and driver raise, and the causes that the real launcher finds for it."""

import subprocess
import textwrap

import pytest

from support import card

pytestmark = card.needed

START = """
import ctypes, torch
from torch import nn
from torch.utils.data import DataLoader

def run_kernel(code, version="7.0", target="sm_50", threads=1):
    "Have the driver compile some PTX, and launch it."
    torch.zeros(1, device="cuda")
    driver, module, kernel = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p()
    head = f".version {version}\\n.target {target}\\n.address_size 64\\n"
    text = head + ".entry run() { .reg .u64 %p; " + code + " ret; }"
    torch.cuda.check_error(
        driver.cuModuleLoadData(ctypes.byref(module), text.encode())
        or driver.cuModuleGetFunction(ctypes.byref(kernel), module, b"run")
        or driver.cuLaunchKernel(kernel, 1, 1, 1, threads, 1, 1, 0, None, None, None)
    )

WILD_WRITE = "mov.u64 %p, 8; st.global.u64 [%p], %p;"
BAD_INDEX = torch.tensor([9] * 32)
"""


def script(body):
    return START + textwrap.dedent(body)


FAULTS = {
    "more than the card has": ("torch.empty(1 << 40, device='cuda')", "gpu-out-of-memory"),
    "a wild write": ("run_kernel(WILD_WRITE); torch.cuda.synchronize()", "gpu-fault"),
    "a wild write that only a save notices": (
        """
        import boinctask
        state = torch.zeros(4, device="cuda")
        for _ in boinctask.steps(1, state=state):
            run_kernel(WILD_WRITE)
        """,
        "gpu-fault",
    ),
    "code for a newer driver": ("run_kernel('', version='99.0')", "gpu-unsupported"),
    "a bad index": ("nn.Embedding(4, 8).cuda()(BAD_INDEX.cuda()).cpu()", "app-error"),
    "a bad index that cuBLAS notices as it starts": (
        """
        model = nn.Sequential(nn.Embedding(4, 8), nn.Linear(8, 8)).cuda()
        model(BAD_INDEX.cuda()).cpu()
        """,
        "app-error",
    ),
    "a bad index that cuBLAS notices later": (
        """
        model = nn.Sequential(nn.Embedding(4, 8), nn.Linear(8, 8, bias=False)).cuda()
        bad = BAD_INDEX.cuda()
        model(bad % 4).cpu()
        hidden = model[0](bad)
        import time; time.sleep(1)
        model[1](hidden).cpu()
        """,
        "app-error",
    ),
    "a bad index that cuDNN notices": (
        """
        embedding, convolution = nn.Embedding(4, 8).cuda(), nn.Conv1d(32, 8, 1).cuda()
        bad = BAD_INDEX.cuda()
        convolution(embedding(bad % 4)).cpu()
        hidden = embedding(bad)
        import time; time.sleep(1)
        convolution(hidden).cpu()
        """,
        "app-error",
    ),
    "a bad label that backward notices": (
        """
        scores = nn.Linear(8, 4).cuda()(torch.ones(32, 8, device="cuda"))
        nn.functional.cross_entropy(scores, BAD_INDEX.cuda()).backward()
        torch.cuda.synchronize()
        """,
        "app-error",
    ),
    "a probability that is no number": (
        "torch.multinomial(torch.full((4,), torch.nan, device='cuda'), 1).cpu()",
        "numerical",
    ),
    "a batch too large for a kernel": (
        "torch.pdist(torch.ones(70_000, 1, device='cuda')).sum().item()",
        "app-error",
    ),
    "a second card": ("torch.zeros(1, device='cuda:1')", "app-error"),
    "the card in a forked worker": (
        "list(DataLoader(torch.zeros(4, device='cuda'), num_workers=1))",
        "app-error",
    ),
    "a forked worker that starts the card anew": (
        """
        torch.zeros(1, device="cuda")
        list(DataLoader(range(4), num_workers=1, collate_fn=lambda _: torch.zeros(1).cuda()))
        """,
        "app-error",
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_the_cause(gpu_task, name):
    body, cause = FAULTS[name]
    task = gpu_task(script(body), run={"max_restarts": 0})
    assert task.run(**card.ASSIGNED).cause == cause, task.stderr


@pytest.mark.parametrize(
    ("needs", "words"),
    [
        ({"memory_mb": 1 << 20}, "the app needs 1048576"),
        ({"min_capability": "99.0"}, "below 99.0"),
        ({"min_driver": "9999"}, "the app needs 9999"),
    ],
)
def test_an_unfit_card_is_refused(gpu_task, needs, words):
    task = gpu_task("", gpu=needs)
    assert task.start(**card.ASSIGNED).wait().kind == "postponed", task.stderr
    found = task.run(**card.ASSIGNED)
    assert found.cause == "gpu-unsupported"
    assert words in found.detail


def test_an_absent_card_is_waited_for(gpu_task):
    task = gpu_task("import torch\nopen('out', 'w').write(str(torch.cuda.device_count()))")
    assert task.start(**card.ASSIGNED | {"gpu_device_num": 99}).wait().kind == "postponed"
    assert "CUDA_ERROR_NO_DEVICE" in task.stderr
    assert task.succeed(**card.ASSIGNED) == "1"


@pytest.mark.parametrize(
    "choice",
    [
        "torch.cuda.is_available()",
        "torch.accelerator.is_available()",
        "torch.accelerator.current_accelerator(check_available=True)",
        "torch.cuda.device_count()",
        "torch.accelerator.device_count()",
        "__import__('lightning').Trainer().accelerator",
        "__import__('accelerate').Accelerator().device",
    ],
)
def test_a_card_that_is_lost_after_the_check_is_not_replaced_by_the_cpu(gpu_task, choice):
    task = gpu_task(f"""
        import os
        os.environ["CUDA_VISIBLE_DEVICES"] = "99"
        import torch
        open("out", "w").write(str({choice}))
    """)
    assert task.start(**card.ASSIGNED).wait().kind == "postponed", task.stderr
    assert "gpu-unavailable" in task.stderr


def test_a_wild_write_is_survived(gpu_task):
    task = gpu_task(
        script("""
            import boinctask, os
            total, marker = torch.zeros((), device="cuda"), os.environ["HOME"] + "/failed"
            for step in boinctask.steps(5, total=total):
                total += step
                if step == 3 and not os.path.exists(marker):
                    open(marker, "w").close()
                    run_kernel(WILD_WRITE)
            open("out", "w").write(str(total.item()))
        """)
    )
    assert task.succeed(**card.ASSIGNED, checkpoint_period=0) == "10.0"
    assert task.summary.retries == {"gpu-fault": 1}


HOARDER = """
import sys, torch
free, _ = torch.cuda.mem_get_info()
held = torch.empty(free - (int(sys.argv[1]) << 20), dtype=torch.uint8, device="cuda")
print(flush=True)
sys.stdin.read()
"""


@pytest.mark.parametrize("spare_mb", [100, 620, 700, 2000])
def test_a_card_that_another_program_fills_is_waited_for(gpu_task, have_card_alone, spare_mb):
    task = gpu_task(
        script("""
            model = nn.Sequential(nn.Linear(8, 8), nn.Conv1d(8, 8, 1)).cuda()
            model(torch.ones(8, 8, device="cuda")).sum().backward()
            open("out", "w").write(str(torch.ones(1 << 30, device="cuda").numel()))
        """)
    )
    have_card_alone()
    command = [card.prefix() / "bin/python", "-c", HOARDER, str(spare_mb)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as hoarder:
        assert hoarder.stdout.readline()
        assert task.start(**card.ASSIGNED).wait().kind == "postponed", task.stderr
    assert "gpu-out-of-memory" in task.stderr
    assert task.succeed(**card.ASSIGNED) == str(1 << 30)
