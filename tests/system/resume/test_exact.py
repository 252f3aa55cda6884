"""An interrupted task gives what an uninterrupted one gives."""

import array
import contextlib
import json
import math
import random
import time

import psutil

from boinctask._wire import FRACTION
from support import scripts
from support.tasks import ROOT, TORCH, copy_reference_app, wait_for

# For a whole training, which shares its cores with other tests. It only guards against a hang.
PATIENCE_SECONDS = 300

# An optimizer imports the compiler only to turn it off, which would double the cost of a launch.
NO_COMPILER = """
import sys, types, torch
sys.modules["torch._dynamo"] = torch._dynamo = types.ModuleType("torch._dynamo")
torch._dynamo.disable = lambda function, *_, **__: function
torch._dynamo.graph_break = lambda: None
"""

QUICK_START = scripts.NO_COLLECTOR + NO_COMPILER

# Gives the test time to interrupt the reference app, without the cost of a longer training.
SLOW_UPDATES = """
import ppo, time
learn = ppo.learn
ppo.learn = lambda *arguments: time.sleep(0.07) or learn(*arguments)
"""

SUPERVISED = """
import time, torch, safetensors.torch, boinctask

class Noisy(torch.utils.data.TensorDataset):
    def __getitem__(self, index):
        x, y = super().__getitem__(index)
        return x + 0.1 * torch.randn(8), y

torch.manual_seed(0)
data = Noisy(torch.randn(500, 8), torch.randn(500, 1))
loader = torch.utils.data.DataLoader(data, batch_size=16, shuffle=True, num_workers=2)
model = torch.nn.Sequential(torch.nn.Linear(8, 32), torch.nn.Dropout(0.3), torch.nn.Linear(32, 1))
optimizer = torch.optim.AdamW(model.parameters())
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 640)
batches = boinctask.Batches(loader)
for _ in boinctask.steps(640, model=model, optimizer=optimizer, schedule=schedule, batches=batches):
    x, y = next(batches)
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(model(x), y).backward()
    optimizer.step()
    schedule.step()
    time.sleep(0.02)
safetensors.torch.save_file(model.state_dict(), "out")
"""


def outputs(task):
    return {name: path.read_bytes() for name, path in task.slot.outputs().items()}


def fraction(task):
    with contextlib.suppress(OSError, IndexError):
        return array.array("d", (task.folder / "boincwrap/board").read_bytes())[FRACTION]
    return math.nan


def run_interrupted(task, ways, seed=0, **settings):
    """Each interruption comes at a random point, a little further on than the one before."""
    generator = random.Random(seed)
    points = sorted(generator.uniform(0.02, 0.85) for _ in ways)
    task.start(**settings).furthest = 0
    for way, point in zip(ways, points, strict=True):
        interrupt(task, way, point, generator)
        if way in ("quit", "launcher"):
            task.start(**settings)
    assert task.wait(PATIENCE_SECONDS).kind == "success", task.stderr


def interrupt(task, way, point, generator):
    task.until(lambda: fraction(task) >= 0, 120)
    beyond = max(point, fraction(task), task.furthest)
    task.until(lambda: fraction(task) > beyond, 120)
    script = task.app_processes()[0]
    if way == "quit":
        task.launch.send("quit")
    elif way == "launcher":
        task.launch.process.kill()
    elif way == "script":
        script.kill()
    else:  # a loader's workers come and go, and one that has done its share is not missed
        task.until(lambda: kill_worker(script, generator), 120)
    wait_for(lambda: not script.is_running())
    task.furthest = fraction(task)
    if way in ("quit", "launcher"):
        task.wait()
    (task.folder / "boincwrap/board").unlink()


def kill_worker(script, generator):
    with contextlib.suppress(psutil.Error, IndexError):
        generator.choice(script.children()).kill()
        time.sleep(0.3)
    return not script.is_running()


def thirty_ways(seed):
    ways = ["quit"] * 12 + ["launcher", "script", "worker"] * 6
    random.Random(seed).shuffle(ways)
    return ways


def test_the_reference_app_after_30_quits_and_kills_and_with_any_number_of_workers(
    workshop, tmp_path
):
    config = tmp_path / "config.json"
    settings = {"total_steps": 15_000, "num_envs": 4, "rollout_steps": 16, "epochs": 2}
    config.write_text(json.dumps(settings))
    hasty = copy_reference_app(tmp_path / "hasty", QUICK_START)
    slow = copy_reference_app(tmp_path / "slow", QUICK_START + SLOW_UPDATES)
    clean, alone, rough = (
        workshop.task_of(app, inputs={"config.json": config}) for app in (ROOT / "app", hasty, slow)
    )
    for task, cores in ((clean, 2), (alone, 3)):
        assert task.start(ncpus=cores).wait(PATIENCE_SECONDS).kind == "success", task.stderr
    run_interrupted(rough, thirty_ways(1), ncpus=2, checkpoint_period=0.2)
    assert outputs(rough) == outputs(clean) == outputs(alone)
    assert (rough.summary.launches, rough.summary.retries) == (19, {"crash": 6, "worker-died": 6})


def test_a_supervised_app_after_30_quits_and_kills(workshop):
    clean, rough = (workshop.task(QUICK_START + SUPERVISED, TORCH) for _ in range(2))
    clean.run(ncpus=2)
    run_interrupted(rough, thirty_ways(2), ncpus=2, checkpoint_period=0.2)
    assert outputs(rough) == outputs(clean) != {}
    assert (rough.summary.launches, rough.summary.retries) == (19, {"crash": 6, "worker-died": 6})
