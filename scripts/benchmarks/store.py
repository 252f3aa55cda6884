"""Getting an environment ready, beside the stock way, on the reference app's packages."""

import os
import statistics

from benchmarks import Row, bare_unpacker, floors
from benchmarks.starts import (
    FIRST_LINE,
    disk_use,
    downloads,
    faster,
    median,
    our_task,
    release,
    share,
    stock_task,
)
from support import prefixes
from support.tasks import TORCH, Workshop, write_app

ROUNDS = 5
PACKAGES = "python=3.12", "pytorch-cpu", "libblas * *openblas", "gymnasium", "safetensors"


def measure(folder):
    def version(name, packages=TORCH, script=FIRST_LINE):
        # Each has its own name, so that the fake client keeps the older ones' files.
        return release(write_app(folder / name, script, packages, app={"name": name}))

    archive = prefixes.packed_once(*PACKAGES)
    old, new = version("old"), version("new", TORCH + "  - tqdm\n")
    workshop = Workshop(folder, None)
    rounds, bare, grown = [], [], []
    for number in range(ROUNDS):
        # Nothing is deleted meanwhile: ext4 is slow to reuse the inodes that it has just freed.
        starts = [stock_task(archive, folder / f"stock{number}")]
        workshop.project = folder / f"plain{number}"
        starts.append(our_task(workshop, old, os.environ | floors.WITHOUT_SHA))
        indexes = floors.indexes_of(workshop.task_of(old))
        bare.append(bare_unpacker.seconds(indexes, folder / f"bare{number}"))
        workshop.project = folder / f"project{number}"
        starts += [our_task(workshop, old), our_task(workshop, old)]
        grown = [disk_use(workshop.project)]
        rounds.append([*starts, our_task(workshop, new)])
        grown.append(disk_use(workshop.project))
    stock, without_sha, first, later, update = map(median, zip(*rounds, strict=True))
    yield faster("first task on a host", stock, first, 6)
    yield faster("the same, without SHA instructions", stock, without_sha, 0)
    yield floor_row([starts[2].setup_seconds for starts in rounds], bare)
    yield faster("later tasks", stock, later, 40)
    yield share("slot size, later tasks", stock.slot_bytes, later.slot_bytes, 0.03)
    yield share("bytes written, later tasks", stock.written_bytes, later.written_bytes, 0.03)
    yield update_row(first, update)
    yield share("the same: new disk, with both versions", grown[0], grown[1] - grown[0], 0.05)

    known, whole = downloads(old), archive.stat().st_size

    def added(other):
        return sum(size for name, size in downloads(other).items() if name not in known)

    yield share("first download", whole, sum(known.values()), 0.5)
    yield share("download after adding a small package", whole, added(new))
    numpy = added(version("numpy", TORCH + "  - numpy<2.5\n"))
    yield share("download after changing numpy", whole, numpy, 0.05)
    script = added(version("script", script=FIRST_LINE + "\n"))
    name = "download after changing the script"
    yield Row(name, "", f"{script / 1000:.0f} kB", "", "at most 100 kB", script <= 100_000)
    yield from floors.rows(workshop.task_of(old), folder / "floors")


def floor_row(ours, bare):
    def summed_up(times):
        return f"{statistics.median(times):.2f} s ({min(times):.2f} to {max(times):.2f})"

    return Row("its set-up, against bare unpacking", summed_up(bare), summed_up(ours), "", "", True)


def update_row(first, update):
    ratio = update.setup_seconds / first.setup_seconds
    return Row(
        "set-up after adding a small package, against the first",
        f"{first.setup_seconds:.2f} s",
        f"{update.setup_seconds:.2f} s",
        f"{ratio:.0%}",
        "at most 25%",
        ratio <= 0.25,
    )
