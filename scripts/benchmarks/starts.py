"""Times a task to its script's first line, in the stock way and in ours."""

import os
import resource
import statistics
import subprocess
import time
from typing import NamedTuple

from benchmarks import Row
from boincwrap import files
from boincwrap.formats.job import MB
from boincwrap_tools import app_version
from support.tasks import boincwrap

FIRST_LINE = "import time; now = time.time(); open('out', 'w').write(str(now))"


class Start(NamedTuple):
    seconds: float
    slot_bytes: float
    written_bytes: float
    setup_seconds: float = 0  # as the summary gives it
    peak_memory: float = 0


def release(app, *options):
    """Pack the app as a project would, and return the folder of its version."""
    out = app.with_name(f"{app.name}-release")
    boincwrap("pack", app, "--out", out, *options, check=True)
    (folder,) = out.glob("apps/*/*/*")
    return folder


def downloads(version):
    return {each.source.name: each.download_bytes() for each in app_version.read(version).files}


def stock_task(archive, slot):
    slot.mkdir()
    os.sync()
    bring_into_cache([archive])
    before, started = _written(), time.time()
    script = 'cp "$0" env.tar.gz && tar xf env.tar.gz && bin/python bin/conda-unpack'
    script += ' && bin/python -c "$1"'
    subprocess.run(["sh", "-c", script, archive, FIRST_LINE], cwd=slot, check=True)
    return Start(first_line_at(slot) - started, files.size(slot), _written() - before)


def first_line_at(slot):
    """The time that `FIRST_LINE` has written down in the stock way's slot."""
    return float((slot / "out").read_text())


def our_task(workshop, version, variables=None):
    """The time includes copying the launcher into the slot, as the client does."""
    task = workshop.task_of(version)
    copies = [each for each in task.slot.version.files if each.copy_file]
    for each in copies:
        (task.folder / each.logical_name).unlink()
    os.sync()
    bring_into_cache(task.slot.project / each.source.name for each in task.slot.version.files)
    before, started = _written(), time.time()
    for each in copies:
        each.copy_to(task.folder / each.logical_name)
    peak = _peak_memory(task.start(variables, ncpus=os.cpu_count()))
    written = _written() - before + sum(each.source.stat().st_size for each in copies)
    summary = task.summary
    return Start(
        float(task.output()) - started, summary.peak_slot, written, summary.setup_seconds, peak
    )


def median(starts):
    return Start(*(statistics.median(column) for column in zip(*starts, strict=True)))


def disk_use(folder):
    """What the folder takes on disk. A file with several names counts once."""
    return sum({found.st_ino: found.st_blocks * 512 for _, found in files.walk(folder)}.values())


def faster(name, stock, ours, times):
    ratio = stock.seconds / ours.seconds
    return Row(
        name,
        f"{stock.seconds:.1f} s",
        f"{ours.seconds:.2f} s",
        f"{ratio:.1f} times faster",
        f"{times} times" if times else "",
        ratio >= times,
    )


def share(name, baseline, ours, most=None):
    return Row(
        name,
        f"{baseline / MB:.0f} MB",
        f"{ours / MB:.1f} MB",
        f"{ours / baseline:.1%}",
        f"at most {most:.0%}" if most else "",
        not most or ours <= most * baseline,
    )


def bring_into_cache(downloads):
    """Read the files, as the client does to verify them. Some hosts evict idle pages in seconds."""
    for path in downloads:
        with open(path, "rb") as file:
            while file.read(MB):
                pass


def _written():
    """Bytes that our finished children have written."""
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_oublock * 512


def _peak_memory(task):
    peak = 0
    while task.poll() is None:
        with open(f"/proc/{task.launch.process.pid}/status") as status:
            peak = max([peak, *(int(line.split()[1]) << 10 for line in status if "VmHWM" in line)])
        time.sleep(0.1)
    return peak
