"""The reference app's CUDA environment, beside the stock way. It takes 60 GB of disk, and no card.

Its tasks are those of a CPU app with that environment, so the launcher does not probe a card.
"""

import subprocess
import time
from unittest import mock

import uv

from benchmarks import Row, floors, starts
from benchmarks.starts import disk_use, faster, median, our_task, share, stock_task
from boincwrap import files
from boincwrap_tools import app as app_file
from boincwrap_tools.pack import environment
from boincwrap_tools.pack.sources.lock import AppLock
from support import prefixes, scripts
from support.tasks import ROOT, Workshop, write_app

ROUNDS = 3
TASKS = 4
IMPORT = "import torch; " + starts.FIRST_LINE


def measure(folder):
    built = environment.build(app_file.load(ROOT / "app", "cuda"))
    archive, workshop, rounds = conda_packed(folder), Workshop(folder, None), []
    app = write_app(folder / "app", starts.FIRST_LINE)
    importer = write_app(folder / "importer", IMPORT)
    with mock.patch.object(environment, "build", return_value=built):
        for number in range(ROUNDS):
            workshop.project = folder / f"project{number}"
            slot = folder / f"stock{number}"
            stock = [stock_task(archive, slot), stock_import(slot)]
            rounds.append([*stock, *(our_task(workshop, each) for each in (app, app, importer))])
        unused = workshop.task_of(app)
        tasks = [workshop.task("import torch\n" + scripts.SLEEPER).start() for _ in range(TASKS)]
    for task in tasks:
        task.until("started")
    our_disk = disk_use(workshop.project) + sum(disk_use(task.folder) for task in tasks)
    for task in tasks:
        task.stop("abort")

    stock, stock_torch, first, later, our_torch = map(median, zip(*rounds, strict=True))
    whole = archive.stat().st_size
    yield share("download", whole, sum(e.download_bytes() for e in tasks[0].slot.version.files))
    yield faster("first task on a host", stock, first, 6)
    yield faster("later tasks", stock, later, 0)
    name = "the first `import torch` after that"
    yield Row(name, f"{stock_torch.seconds:.1f} s", f"{our_torch.seconds:.1f} s", "", "", True)
    stock_disk = whole + TASKS * disk_use(folder / "stock0")
    yield share("disk for four tasks at once, with the downloads", stock_disk, our_disk, 0.2)
    for number in range(ROUNDS):
        files.remove(folder / f"stock{number}")  # to make room
    yield from floors.rows(unused, folder / "floors")


def stock_import(slot):
    started = time.time()
    subprocess.run(["bin/python", "-c", IMPORT], cwd=slot, check=True)
    return starts.Start(starts.first_line_at(slot) - started, 0, 0)


def conda_packed(folder):
    """conda-pack's tar.gz of the wheels that the reference app's lock pins."""
    prefix = prefixes.installed(folder / "prefix", "python=3.11")
    pins = AppLock(ROOT / "app").get("environment-wheels.yml linux-64 cuda").pip
    command = [uv.find_uv_bin(), "pip", "install", "-q", "--python", prefix / "bin/python"]
    # uv would link files that are alike, and conda-pack writes a damaged archive of such links.
    command += ["--link-mode", "copy"]
    subprocess.run([*command, *(f"{name}=={pin}" for name, pin in pins.items())], check=True)
    return prefixes.conda_packed(prefix, folder / "env.tar.gz", "-j2")
