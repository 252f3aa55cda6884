"""Data that had not reached the disk is lost, or the slot's files cannot be run."""

import os
import subprocess

import pytest

from boincwrap.formats import layout
from boincwrap_tools.standalone.slot import Slot
from support import scripts
from support.tasks import processes_in

PYTHON = layout.RUNTIME / "bin/python"
WAITS_ONCE = scripts.FIRST + f"if first: exec({scripts.SLEEPER!r})\n" + scripts.QUICK

DAMAGE = {
    "emptied": lambda data: b"",
    "cut": lambda data: data[: len(data) // 2],
    "zeroed": lambda data: bytes(len(data)),
}


def kill(task):
    task.launch.kill()
    task.wait()
    assert not processes_in(task.folder, patience=30)


def reboot(task, disk):
    disk.commit_names()
    disk.cut_power()
    task.launch.process.kill()
    task.launch.process.wait()
    assert not processes_in(task.folder, patience=30)
    disk.power_on()


def app_files(task):
    names = [each.logical_name for each in task.slot.version.files if each.logical_name]
    return {name: (task.folder / name).read_bytes() for name in names}


@pytest.mark.parametrize("kind", DAMAGE)
def test_the_launchers_files_in_the_slot_are_restored(workshop, kind):
    task = workshop.task(WAITS_ONCE).start()
    task.until("started")
    kill(task)
    for name, data in app_files(task).items():
        (task.folder / name).write_bytes(DAMAGE[kind](data))
    assert task.succeed(variables={"PATH": ""}) == "done"


def test_a_power_cut_before_the_launcher_has_run_is_mended(workshop, disk):
    task = workshop.task(scripts.QUICK, slot=disk.path / "slot")
    disk.commit_names()
    disk.cut_power()
    disk.power_on()
    assert not (task.folder / PYTHON).stat().st_size
    (task.folder / "boinc_setup_complete").touch()
    # Only the client knows where the output's link led, so it is asked to make it again.
    assert task.start().wait().kind == "postponed"
    assert not {"out", "boinc_setup_complete"} & set(os.listdir(task.folder))
    task.slot = Slot(task.folder, task.slot.project, task.slot.version, task.slot.work)
    assert task.succeed() == "done"


def test_the_slots_files_are_durable_soon_after_the_start(workshop, disk):
    task = workshop.task(WAITS_ONCE, slot=disk.path / "slot")
    before = app_files(task)

    def all_have_blocks_on_disk():
        paths = [task.folder / name for name in (*before, "out")]
        return b"delalloc" not in subprocess.check_output(["filefrag", "-v", *paths])

    task.start().until("started")
    task.until(all_have_blocks_on_disk, 20)  # the kernel by itself waits for 30 seconds
    task.until(lambda: len(task.statuses) >= 3)
    reboot(task, disk)
    assert app_files(task) == before
    assert task.succeed() == "done"


def test_a_python_without_its_exec_bit_is_mended(workshop):
    task = workshop.task(scripts.QUICK)
    (task.folder / PYTHON).chmod(0o644)
    assert task.succeed(variables={"PATH": ""}) == "done"


def test_a_damaged_launcher_on_a_full_disk_waits_for_room(workshop, small_disk):
    disk = small_disk(100)
    task = workshop.task(scripts.QUICK, slot=disk.path / "slot")
    (task.folder / "boincwrap/python/stdlib.zip").write_bytes(b"")
    filling = 'cat /dev/zero > "$0"; exec "$@"'
    ending = task.start(through=["sh", "-c", filling, disk.path / "ballast"]).wait()
    assert (ending.kind, task.summary.cause) == ("postponed", "disk-full")
    (disk.path / "ballast").unlink()
    assert task.succeed() == "done"


def test_a_slot_that_cannot_run_programs_is_a_notice_and_then_the_hosts_fault(workshop, small_disk):
    disk = small_disk(100)
    subprocess.run(["mount", "-o", "remount,noexec", disk.path], check=True)
    task = workshop.task(scripts.QUICK, slot=disk.path / "slot")
    ending = task.start().wait()
    assert (ending.kind, task.summary.outcome) == ("postponed", "postponed")
    assert "noexec" in ending.reason
    found = task.run()
    assert (found.exit_code, found.cause, found.blame) == (220, "host-incompatible", "host")


# Writes a file a step, a file in its home, and a log that it keeps open. It waits after step 4.
WRITES_FILES = """
import os, pathlib, sys, time, boinctask
home, log = pathlib.Path.home(), open("log", sys.argv[1])
os.makedirs("parts", exist_ok=True)
done = [0]
checkpoint = boinctask.Checkpoint({"done": done})
for step in range(done[0], 8):
    if step == 5 and not os.path.exists("go"):
        open("waiting", "w").close()
        time.sleep(600)
    open(f"parts/{step}", "w").write(str(step))
    open(home / str(step), "w").write(str(step))
    log.write(str(step))
    done[0] += 1
    checkpoint.save()
log.close()
joined = ["".join(open(f"{at}/{n}").read() for n in range(8)) for at in ("parts", home)]
open("out", "w").write(" ".join([*joined, open("log").read()]))
"""

SAVES_BY_ITSELF = """
import os, time
if not os.path.exists("saved"):
    open("part", "w").write("written")
    open("saved", "w").write("1")
    time.sleep(600)
open("out", "w").write(open("part").read())
"""


@pytest.mark.parametrize("mode", ["a", "w"])
def test_the_scripts_files_match_its_checkpoint(workshop, disk, mode):
    task = workshop.task(WRITES_FILES, slot=disk.path / "slot", args=[mode])
    disk.sync()
    task.start().until("waiting")
    reboot(task, disk)
    (task.work / "go").touch()
    assert task.succeed() == "01234567 01234567 01234567"


def test_the_scripts_files_match_its_own_checkpoint_file(workshop, disk):
    options = {"slot": disk.path / "slot", "run": {"checkpoint_file": "saved"}}
    task = workshop.task(SAVES_BY_ITSELF, **options)
    disk.sync()
    task.start().until(lambda: task.launch.status.checkpoint_cpu)
    reboot(task, disk)
    assert task.succeed() == "written"
