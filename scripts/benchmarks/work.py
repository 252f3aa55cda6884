"""Useful work: how fast a script trains, what a large checkpoint takes, and BLAS's speed."""

import os
import statistics
import subprocess
import time

from benchmarks import Row
from benchmarks.reproducible import MODELS, NATIVE, TIMED, run
from boincwrap.formats.job import MB
from boincwrap.store import provider
from support.tasks import TORCH, Workshop, write_app, write_files

ROUNDS = 5
CHECKPOINT_PERIOD = 10  # the client's default is 60
# How often glibc gives a tensor's pages back differs between two runs, by a tenth of the time.
STEADY = NATIVE | {"MALLOC_TRIM_THRESHOLD_": str(1024 * MB), "MALLOC_MMAP_THRESHOLD_": str(16 * MB)}
MKL = TORCH.replace("*openblas", "*mkl")

# Two of these share a core, and hand it to each other through two named pipes. Neither counts the
# time that it waits. A machine whose speed changes from second to second then slows both alike.
TRAINING = """
import os, sys, time, torch
from torch import nn
{imports}
mine, theirs = (os.open(path, os.O_RDWR) for path in sys.argv[1:3])
waits = []

def take_turns():
    began = time.perf_counter()
    os.write(theirs, b".")
    os.read(mine, 1)
    waits.append(time.perf_counter() - began)

model = nn.Sequential(*(nn.Linear(512, 512) for _ in range(4)))
optimizer, x = torch.optim.Adam(model.parameters()), torch.randn(256, 512)
if {is_first}:
    os.read(mine, 1)
else:
    take_turns()
    waits.clear()
started = time.perf_counter()
for step in {loop}:
    if step % 10 == 9:
        take_turns()
    optimizer.zero_grad()
    (model(x) - torch.randn_like(x)).square().mean().backward()
    optimizer.step()
speed = (step + 1) / (time.perf_counter() - started - sum(waits))
take_turns()  # so that neither exits during the other's turn
os.write(theirs, b".")
open("out", "w").write(str(speed))
"""
BARE = TRAINING.format(imports="", is_first=True, loop="range(1000)")
SAVING = TRAINING.format(
    imports="import boinctask",
    is_first=False,
    loop="boinctask.steps(1000, model=model, optimizer=optimizer)",
)

# Its marker lies outside the working folder, whose files a resume puts back.
LARGE_STATE = """
import pathlib, time, torch, boinctask
weights, marker = torch.rand(1 << 28), pathlib.Path({marker!r})
ready = time.monotonic()
for step in boinctask.steps(10**6, weights=weights):
    if not marker.exists():
        marker.write_text(str(time.monotonic() - ready))
    time.sleep(0.01)
"""

ATTENTION = {
    "layer": "nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True)",
    "shape": (8, 128, 256),
}


def measure(folder):
    workshop = Workshop(folder, folder / "project")
    yield speed_row(workshop)
    yield from checkpoint_rows(workshop)
    yield from blas_rows(workshop)


def speed_row(workshop):
    """Both sides have the same environment and one thread."""
    bare_folder = write_files(workshop.folder / "bare", {"train.py": BARE})
    python = unpacked_python(workshop)
    variables = STEADY | {"OMP_NUM_THREADS": "1", "PYTHONPATH": ""}
    on_one_core = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    rounds = []
    for number in range(ROUNDS):
        pipes = [str(workshop.folder / f"{name}{number}") for name in ("ours", "theirs")]
        for pipe in pipes:
            os.mkfifo(pipe)
        task = workshop.task(SAVING, TORCH, args=pipes)
        task.start(STEADY, through=on_one_core, checkpoint_period=CHECKPOINT_PERIOD)
        command = [*on_one_core, python, "-B", "train.py", *reversed(pipes)]
        with subprocess.Popen(command, cwd=bare_folder, env=variables) as bare_script:
            while task.poll() is None:
                time.sleep(1)  # as seldom as the real client
            if task.summary.outcome != "success":
                bare_script.kill()  # it would wait for its turn for ever
        assert (bare_script.returncode, task.summary.checkpoints > 1) == (0, True), task.stderr
        rounds.append((float((bare_folder / "out").read_text()), float(task.output())))
    bare, ours = map(statistics.median, zip(*rounds, strict=True))
    ratios = [each / its_bare for its_bare, each in rounds]
    ratio = statistics.median(ratios)
    return Row(
        "training steps a second",
        f"{bare:.1f}",
        f"{ours:.1f}",
        f"{ratio:.1%} ({min(ratios):.1%} to {max(ratios):.1%})",
        "at least 98%",
        ratio >= 0.98,
    )


def unpacked_python(workshop):
    task = workshop.task("open('out', 'w')", TORCH)
    task.succeed()
    tree = task.slot.version.job().python.environment
    return provider.folder_of(tree, task.folder, str(task.slot.project)) / "bin/python"


def checkpoint_rows(workshop):
    """The baseline writes and syncs as many bytes, or reads them."""
    marker = workshop.folder / "seconds to the first step"

    def has_stepped():
        return marker.exists() and marker.read_text()

    task = workshop.task(LARGE_STATE.format(marker=str(marker)), TORCH).start(ncpus=2)
    task.until(has_stepped)
    started = time.monotonic()
    task.stop()
    saving = time.monotonic() - started
    marker.unlink()
    task.start(ncpus=2).until(has_stepped)
    task.launch.kill()
    loading = float(marker.read_text())

    checkpoint = task.folder / "boincwrap/checkpoints/newest"
    started = time.monotonic()
    data = checkpoint.read_bytes()
    reading = time.monotonic() - started
    with open(workshop.folder / "plain", "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    writing = time.monotonic() - started - reading
    name = f"a quit with a checkpoint of {len(data) / MB:.0f} MB"
    yield Row(name, f"{writing:.1f} s", f"{saving:.1f} s", "", "", True)
    yield Row("restoring it", f"{reading:.1f} s", f"{loading:.1f} s", "", "", True)


def blas_rows(workshop):
    """MKL is the baseline."""
    apps = {
        packages: write_app(workshop.folder / name, "", packages, app={"name": name})
        for name, packages in (("mkl", MKL), ("openblas", TORCH))
    }

    def of_model(app, model):
        write_files(app, {"train.py": TIMED.format(**model)})
        return float(run(workshop.task_of(app)).output())

    for name, model in (MODELS | {"a transformer": ATTENTION}).items():
        rounds = [[of_model(app, model) for app in apps.values()] for _ in range(3)]
        mkl, ours = map(statistics.median, zip(*rounds, strict=True))
        result = f"{ours / mkl:.2f} times"
        yield Row(f"MKL, OpenBLAS: {name}", f"{mkl:.2f} s", f"{ours:.2f} s", result, "", True)
    mkl, ours = (workshop.load(app).job.python.environment.disk_bytes for app in apps.values())
    result = f"{ours / mkl:.2f} times"
    yield Row("MKL, OpenBLAS: disk", f"{mkl / MB:.0f} MB", f"{ours / MB:.0f} MB", result, "", True)
