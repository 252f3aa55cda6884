"""The store under real launchers: sharing, healing, eviction and full disks."""

import io
import json
import os
import re
import shutil
import tarfile

import pytest

from boincwrap import files
from boincwrap.formats.job import MB
from boincwrap.store import preflight
from support import scripts, stub

WHERE = """
import os, sys, library.a, library.b, single
assert (library.a.VALUE, single.VALUE) == (1, 2)
assert open(sys.prefix + "/lib/binary").read().rstrip("\\0") == sys.prefix
open("out", "w").write(f"{sys.prefix}|{os.stat(single.__file__).st_ctime_ns}")
"""

# The stub unpacks in a moment. This holds the unpacker after each frame, while the gate is shut.
SLOW_DISK = """
import os
from boincwrap.store import unpack
write = unpack._write
def write_and_wait(*arguments):
    write(*arguments)
    while os.path.exists("gate"):
        time.sleep(0.01)
unpack._write = write_and_wait
"""

# Kills the launcher just before one of its operations on the store.
KILL_AT = """
import os
left = [{}]
def count(event, arguments):
    if event in ("open", "os.mkdir", "os.rename") and "bwstore" in str(arguments[0]):
        left[0] -= 1
        if left[0] < 0:
            os.kill(os.getpid(), 9)
sys.addaudithook(count)
"""

WITH_BALLAST = {"file": "environment.yml", "keep": ["ballast"]}


def environments(project):
    return sorted(path for path in project.glob("bwstore/*") if path.is_dir())


def other_environment(number):
    """Any change gives an environment another entry in the store."""
    return WITH_BALLAST | {"drop": [str(number)]}


@pytest.fixture
def project(tmp_path):
    return tmp_path / "project"


def test_a_path_too_long_is_the_hosts_fault(workshop, tmp_path):
    found = workshop.task(scripts.QUICK, project=tmp_path / ("x" * 250)).run()
    assert (found.cause, found.advice) == (
        "host-incompatible",
        "move BOINC's data folder to a shorter path",
    )


def test_eight_tasks_that_start_together_unpack_once(workshop, project):
    tasks = [workshop.task(WHERE, project=project) for _ in range(8)]
    for task in tasks:
        task.start()
    assert {task.wait().kind for task in tasks} == {"success"}
    assert len({task.output() for task in tasks}) == 1
    assert len(os.listdir(project / "bwstore")) == 3  # the tree, its record and its seal


def suspended_while_unpacking(workshop, project, haste=1):
    task = workshop.task(scripts.QUICK, project=project, environment=WITH_BALLAST)
    (task.folder / "gate").touch()
    task.start(rig=SLOW_DISK, haste=haste).until(lambda: environments(project))
    task.tell("suspend")
    (task.folder / "gate").unlink()
    task.idle(0.5)
    assert not list(project.glob("bwstore/*.seal"))
    return task


def test_it_obeys_the_client_while_unpacking_and_while_waiting(workshop, project):
    unpacking = suspended_while_unpacking(workshop, project)
    size = files.size(project)
    waiting = workshop.task(scripts.QUICK, project=project, environment=WITH_BALLAST).start()
    waiting.until(lambda: len(waiting.statuses) >= 3)
    assert files.size(project) - size < MB  # the new task's own small files
    for task in (waiting, unpacking):
        task.launch.send("quit")
        assert task.wait(3).code == 0
    assert not environments(project)
    assert unpacking.succeed() == "done"


def test_a_suspended_task_does_not_keep_others_from_unpacking(workshop, project):
    suspended = suspended_while_unpacking(workshop, project, haste=8)
    other = workshop.task(scripts.QUICK, project=project, environment=WITH_BALLAST)
    assert other.succeed() == "done"
    suspended.launch.send("resume")
    assert suspended.wait().kind == "success"


@pytest.mark.parametrize("operations", range(2, 30, 3))
def test_a_kill_at_any_moment_leaves_a_store_that_works(workshop, project, operations):
    victim = workshop.task(scripts.SLEEPER, project=project).start(rig=KILL_AT.format(operations))
    assert victim.wait().code == -9
    workshop.task(WHERE, project=project).succeed()
    assert {path.suffix for path in project.glob("bwstore/*")} <= {"", ".json", ".seal", ".claim"}


@pytest.mark.parametrize("suffix", [".seal", ".json"])
def test_a_record_that_a_power_cut_emptied_is_made_again(workshop, project, suffix):
    workshop.task(WHERE, project=project).succeed()
    environments(project)[0].with_suffix(suffix).write_bytes(bytes(100))
    workshop.task(WHERE, project=project).succeed()
    assert json.loads(environments(project)[0].with_suffix(suffix).read_bytes())


def test_a_moved_data_folder_is_unpacked_again(workshop, project, tmp_path):
    workshop.task(WHERE, project=project).succeed()
    moved = project.rename(tmp_path / "moved")
    assert workshop.task(WHERE, project=moved).succeed().startswith(str(moved))


def test_files_that_were_changed_or_deleted_are_repaired(workshop, project):
    workshop.task(WHERE, project=project).succeed()
    site = environments(project)[0] / stub.SITE
    shutil.rmtree(site / "library")
    module = site / "single.py"
    before = module.stat()
    module.write_bytes(bytes(before.st_size))
    os.utime(module, ns=(before.st_atime_ns, before.st_mtime_ns))
    task = workshop.task(WHERE, project=project)
    task.succeed()
    assert task.summary.notes[0].startswith("repaired 4 of the environment's files")


def test_a_tree_that_was_deleted_from_under_its_seal_is_repaired(workshop, project):
    workshop.task(WHERE, project=project).succeed()
    shutil.rmtree(environments(project)[0])
    task = workshop.task(WHERE, project=project)
    task.succeed()
    assert task.summary.notes[0].startswith("repaired ")
    assert task.summary.retries == {}


def test_a_file_that_goes_in_mid_run_is_repaired_each_time(workshop, project):
    script = "import shutil, sys\nopen('runs', 'a').write('x')\nif len(open('runs').read()) < 3:\n"
    script += f"    shutil.rmtree(sys.prefix + '/{stub.SITE}/library')\nimport library\n"
    task = workshop.task(script + scripts.QUICK, project=project)
    assert task.succeed(haste=5) == "done"
    assert task.summary.retries == {"bad-environment": 2}


def quarantine(name):
    """Code for the launcher that removes a file as soon as it is written, as a scanner may."""
    return f"""
import contextlib, os
from boincwrap.store import unpack
def write(piece, reader, tree, writeback, write=unpack._write):
    write(piece, reader, tree, writeback)
    with contextlib.suppress(FileNotFoundError):
        os.unlink(tree.root + "/{name}")
unpack._write = write
"""


def test_a_file_that_is_always_quarantined_fails_only_tasks_that_need_it(workshop, project):
    scanner = quarantine(f"{stub.SITE}/single.py")
    for _ in ("the first task", "a later one"):
        workshop.task(scripts.QUICK, project=project).succeed(rig=scanner)
    found = workshop.task("import single", project=project).run(rig=scanner, haste=20)
    assert (found.outcome, found.cause, found.blame) == ("failure", "bad-environment", "host")
    assert "single.py of the environment is removed each time" in found.detail
    freed = workshop.task("import single\n" + scripts.QUICK, project=project)
    freed.succeed()
    assert not freed.summary.restarts


def test_an_unpacking_that_a_scanner_always_spoils_waits_for_the_volunteer(workshop, project):
    task = workshop.task(scripts.QUICK, project=project)
    found = task.run(rig=quarantine("lib/binary"))
    assert (found.outcome, found.cause, found.blame) == ("postponed", "bad-environment", "host")
    assert "binary was removed" in found.detail
    assert "virus scanner" in found.advice
    task.succeed()


def test_a_damaged_layer_is_named(workshop, project):
    task = workshop.task(scripts.QUICK, project=project)
    damaged = next(project.glob("stub-python_*.tar.zst"))
    with open(damaged, "r+b") as file:
        file.seek(100)
        file.write(b"rot")
    found = task.run(haste=5)
    assert (found.exit_code, found.blame) == (206, "host")
    assert damaged.name in found.detail
    assert not environments(project)


def test_an_old_environment_goes_once_no_task_needs_it(workshop, project):
    waiting = workshop.task(scripts.SLEEPER, project=project).start()
    waiting.until("started")
    waiting.stop()
    (old,) = environments(project)
    foreign = project / "bwstore/0123456789"
    foreign.mkdir()
    foreign.with_suffix(".json").write_text('{"format": 2}')

    def run_newer():
        workshop.task(scripts.QUICK, project=project, environment=other_environment(0)).succeed()

    run_newer()
    for name in json.loads(old.with_suffix(".json").read_text())["layers"]:
        if name not in workshop._tasks[-1].slot.record.files.values():
            (project / name).unlink()  # its app version leaves the project folder
    run_newer()
    assert old.exists()
    files.remove(waiting.folder)  # as the client does when a task is aborted
    run_newer()
    assert not list(project.glob(f"bwstore/{old.name}*"))
    assert foreign.exists()


def test_a_short_disk_evicts_what_is_unused_but_not_what_a_task_waits_for(workshop, small_disk):
    disk = small_disk(150)
    project = disk.path / "project"
    workshop.task(
        scripts.QUICK, project=project, app={"name": "done"}, environment=WITH_BALLAST
    ).succeed()
    (unused,) = environments(project)
    options = {"project": project, "environment": other_environment(0), "app": {"name": "waits"}}
    waiting = workshop.task(scripts.SLEEPER, **options).start()
    waiting.until("started")
    waiting.stop()
    new = workshop.task(scripts.QUICK, project=project, environment=other_environment(1))
    assert len(environments(project)) == 2
    disk.fill(leave=preflight.CLIENT_BYTES + stub.BALLAST_BYTES)
    assert new.succeed() == "done"
    assert not unused.exists()
    assert len(environments(project)) == 2


@pytest.mark.parametrize(
    ("megabytes", "inodes", "words"),
    [
        (45, 100_000, r"project folder needs \d+ MB, and \d+ MB are free"),
        (999, 150, r"needs \d+ inodes"),
    ],
)
def test_no_room_is_a_notice_before_the_first_byte(workshop, small_disk, megabytes, inodes, words):
    task = workshop.task(scripts.QUICK, project=small_disk(megabytes, inodes).path / "project")
    ending = task.start().wait()
    assert ending.kind == "postponed"
    assert re.search(words, ending.reason)
    assert not os.listdir(task.slot.project / "bwstore")


def test_a_disk_bound_too_small_fails_at_once_and_names_one_that_does(workshop):
    options = {"environment": WITH_BALLAST | {"location": "slot"}}
    found = workshop.task(scripts.QUICK, **options).run(rsc_disk_bound=2e7)
    assert (found.exit_code, found.blame) == (213, "workunit")
    needed = int(re.search(r"needs at least (\d+)", found.detail)[1])
    enough = workshop.task(scripts.QUICK, **options).run(rsc_disk_bound=needed + 1000)
    assert enough.outcome == "success"
    assert 0.8 * needed < enough.peak_slot < needed


def test_a_disk_that_fills_while_unpacking_leaves_no_part(workshop, small_disk):
    disk = small_disk(100)
    task = suspended_while_unpacking(workshop, disk.path / "project")
    disk.fill()
    task.launch.send("resume")
    assert task.wait().kind == "postponed"
    assert not environments(task.slot.project)
    disk.free()
    assert task.succeed() == "done"


BIG_STATE = scripts.COUNTER.replace("values=values", "values=values, big=bytearray(3 << 20)")


def test_a_disk_that_fills_during_a_save_keeps_the_last_checkpoint(workshop, small_disk):
    disk = small_disk(100)
    task = workshop.task(BIG_STATE, slot=disk.path / "slot", args=["100"])
    task.start(checkpoint_period=0.2).until(lambda: task.launch.status.checkpoint_cpu)
    task.launch.send("suspend")
    task.idle(0.5)
    disk.fill(leave=MB)
    task.launch.send("resume")
    ending = task.wait()
    assert (ending.kind, task.summary.cause) == ("postponed", "disk-full")
    assert "the slot folder needs" in ending.reason
    assert "partial" not in os.listdir(task.folder / "boincwrap/checkpoints")
    disk.free()
    total, steps = scripts.counted(task.succeed())
    assert total == scripts.expected_total(100)
    assert steps.count(0) == 1


def test_with_no_room_for_the_temporary_exit_file_it_waits_and_answers(workshop, small_disk):
    disk = small_disk(100)
    task = workshop.task(scripts.QUICK, slot=disk.path / "slot", project=workshop.folder / "new")
    gate = workshop.folder / "gate"
    task.start(through=["sh", "-c", f'until [ -e "{gate}" ]; do sleep 0.05; done; exec "$0"'])
    disk.fill()
    gate.touch()
    task.until((task.slot.project / "bwstore").exists)  # the preflight comes next
    task.until(lambda: len(task.statuses) >= 5)
    disk.free()
    assert task.wait().kind == "postponed"
    assert task.summary.cause == "disk-full"
    assert task.succeed() == "done"


def test_a_disk_that_fills_while_delivering_leaves_no_part_and_trains_once(workshop, small_disk):
    disk = small_disk(100)
    script = "open('runs', 'a').write('x')\nopen('big', 'wb').write(bytes(90 << 20))"
    task = workshop.task(script, project=disk.path / "p", app={"outputs": ["big", "runs"]})
    found = task.run()
    assert (found.outcome, found.cause) == ("postponed", "disk-full")
    assert not task.slot.outputs()
    assert not list(disk.path.rglob("*.partial"))
    assert os.system(f"mount -o remount,size=200m '{disk.path}'") == 0
    task.succeed()
    assert task.output("runs") == "x"


def test_damage_that_another_task_has_repaired_is_still_no_fault_of_the_app(workshop, project):
    script = (
        scripts.FIRST
        + """
import time, single
while first and os.path.exists(single.__file__): open("started", "w").close(); time.sleep(0.05)
open("noticed", "w").close()
while first and not os.path.exists(single.__file__): time.sleep(0.05)
if first: raise FileNotFoundError
"""
    )
    task = workshop.task(script + scripts.QUICK, project=project).start()
    task.until("started")
    (environments(project)[0] / stub.SITE / "single.py").unlink()
    task.until("noticed")
    workshop.task(scripts.QUICK, project=project).succeed()
    assert task.wait().kind == "success"


def test_an_input_that_fills_the_disk_as_it_unpacks_leaves_no_part(workshop, small_disk):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz", compresslevel=1) as tar:
        (info := tarfile.TarInfo("zeros")).size = 100 * MB
        tar.addfile(info, io.BytesIO(bytes(info.size)))
    options = {"app": {"inputs": [{"name": "in", "unpack": True}]}, "run": {"max_restarts": 0}}
    task = workshop.task(
        slot=small_disk(100).path / "slot", files={"samples/in": archive.getvalue()}, **options
    )
    assert task.run().cause == "disk-full"
    assert not os.listdir(task.work)
