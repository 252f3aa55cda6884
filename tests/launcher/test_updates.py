"""A new app version takes the files of unchanged layers from the store."""

import errno
import json
import os

import pytest

from boincwrap import files
from boincwrap.formats.job import MB
from boincwrap.store import preflight
from support import scripts, stub

USER = """
import sys, library.a, single
assert (library.a.VALUE, single.VALUE) == (1, 2)
assert open(sys.prefix + "/lib/binary").read().rstrip("\\0") == sys.prefix
open("out", "w").write(sys.prefix)
"""
MODULE = f"{stub.SITE}/single.py"

NO_LINKS = """
import os
def refuse(*arguments, **folders):
    raise OSError({}, "no hard links here")
os.link = refuse
"""

SIGNAL_AT_LINK = """
import os
left = [{}]
def count(event, arguments):
    if event == "os.link":
        left[0] -= 1
        if left[0] < 0:
            os.kill(os.getpid(), {})
sys.addaudithook(count)
"""


class Versions:
    """Tasks of app versions whose environments differ in one small layer."""

    def __init__(self, workshop, project):
        self.workshop, self.project = workshop, project

    def task(self, number, script=USER, keep=("cargo",), name=None, data=()):
        environment = {"file": "environment.yml", "keep": list(keep), "drop": [str(number)]}
        app = {"name": name or f"app{number}", "data": list(data)}
        return self.workshop.task(
            script, project=self.project, environment=environment, app=app, files=data
        )

    def install(self, number, **options):
        """Run a task that finds nothing to repair, and return its environment."""
        task = self.task(number, **options)
        prefix = task.succeed()
        assert not task.summary.notes
        return self.project / prefix

    def hold(self, number):
        """Leave a task unfinished, so that its environment is claimed."""
        task = self.task(number, scripts.SLEEPER).start()
        task.until("started")
        task.stop()


@pytest.fixture
def versions(workshop, tmp_path):
    return Versions(workshop, tmp_path / "project")


def is_true(prefix, but=None):
    """Whether the first release's launcher, which knows only stamps, would find no damage."""
    stamps = json.loads(prefix.with_suffix(".seal").read_bytes())["stamps"]
    stamps.pop(but, None)
    found = {name: (prefix / name).lstat() for name in stamps}
    return stamps == {k: v.st_size ^ v.st_mtime_ns ^ v.st_ctime_ns << 1 for k, v in found.items()}


def shared(one, other):
    names = [os.path.relpath(path, one) for path, _ in files.walk(one)]
    return {name for name in names if (one / name).samefile(other / name)}


def test_files_are_shared_unless_they_differ_or_hold_the_prefix(versions):
    prefixes = [versions.install(number) for number in range(3)]
    library = {f"{stub.SITE}/library/{name}.py" for name in ("__init__", "a", "b")}
    common = {"bin/python", "pyvenv.cfg", "cargo", MODULE, *library}
    boinctask = prefixes[0].glob("boincwrap-site/**/*.py*")
    common |= {os.path.relpath(path, prefixes[0]) for path in boinctask}
    assert shared(prefixes[0], prefixes[1]) == shared(prefixes[0], prefixes[2]) == common
    assert all(map(is_true, prefixes))


def test_an_error_of_a_running_task_is_not_put_down_to_the_update(versions):
    script = (
        "import os, time\nopen('started', 'w')\nwhile not os.path.exists('go'): time.sleep(0.02)"
    )
    running = versions.task(0, script + "\n1 / 0").start()
    running.until("started")
    versions.install(1)
    (running.work / "go").touch()
    running.wait()
    assert (running.summary.cause, running.summary.retries) == ("app-error", {})


def test_an_obsolete_version_gives_its_files_before_it_goes(versions):
    old = versions.install(0, name="same")
    inode = (old / "cargo").stat().st_ino
    versions.workshop.forget_slots()
    new = versions.install(1, name="same")
    assert not old.exists()
    assert (new / "cargo").stat().st_ino == inode
    assert is_true(new)


def test_a_damaged_file_is_not_passed_on_or_taken_for_sound(versions):
    old = versions.install(0)
    (old / MODULE).write_text("VALUE = 3\n")
    (old / "pyvenv.cfg").unlink()
    new = versions.install(1)
    assert (new / "cargo").samefile(old / "cargo")
    task = versions.task(0)
    task.succeed()
    assert task.summary.notes[0].startswith("repaired 2 of the environment's files")


@pytest.mark.parametrize(
    "harm", [lambda seal: seal[:9], lambda seal: seal.replace(b'"prefix": "', b'"prefix": "/was')]
)
def test_a_donor_whose_seal_is_cut_short_or_from_another_place_gives_nothing(versions, harm):
    old = versions.install(0)
    versions.hold(0)
    seal = old.with_suffix(".seal")
    seal.write_bytes(harmed := harm(seal.read_bytes()))
    new = versions.install(1)
    assert (shared(old, new), is_true(new), seal.read_bytes()) == (set(), True, harmed)


def test_a_file_that_was_only_touched_is_shared_and_stamped_anew(versions):
    old = versions.install(0)
    os.utime(old / MODULE, (1, 1))
    new = versions.install(1)
    assert (MODULE in shared(old, new), is_true(old), is_true(new)) == (True, True, True)


def test_repairing_one_version_leaves_the_other_its_own_file(versions):
    old, new = versions.install(0), versions.install(1)
    (new / MODULE).unlink()
    (new / MODULE).write_text("VALUE = 3\n")
    versions.task(1).succeed()
    assert versions.install(0) == old
    assert not (old / MODULE).samefile(new / MODULE)


@pytest.mark.parametrize("repaired", [0, 1])  # donors are tried in the order of their hashes
def test_relatives_with_different_files_at_one_path_each_keep_a_true_seal(versions, repaired):
    prefixes = [versions.install(0), versions.install(1)]
    (prefixes[repaired] / MODULE).unlink()
    versions.task(repaired).succeed()
    versions.install(1 - repaired)  # the unlinking has touched its file too
    prefixes.append(versions.install(2))
    assert len({(prefix / MODULE).stat().st_ino for prefix in prefixes}) == 2
    assert all(map(is_true, prefixes))


@pytest.mark.parametrize("harm", [lambda p: p.write_text("VALUE = 3\n"), lambda p: p.chmod(0o444)])
def test_harm_to_a_shared_file_is_repaired_in_both(versions, harm):
    prefixes = versions.install(0), versions.install(1)
    harm(prefixes[0] / MODULE)
    for number, prefix in enumerate(prefixes):
        versions.task(number).succeed()
        assert (prefix / MODULE).read_text() == "VALUE = 2\n"
        assert (prefix / MODULE).stat().st_mode & 0o700 == 0o700


def test_a_relative_that_the_first_release_has_removed_costs_no_repair(versions):
    old, new = versions.install(0), versions.install(1)
    old.with_suffix(".seal").unlink()
    files.remove(old)
    assert not is_true(new)
    versions.install(1)
    assert is_true(new)


@pytest.mark.parametrize("number", [errno.EPERM, errno.EMLINK])
def test_without_hard_links_everything_is_unpacked(versions, number):
    old = versions.install(0)
    new = versions.project / versions.task(1).succeed(rig=NO_LINKS.format(number))
    assert not shared(old, new)


def test_a_quit_while_linking_leaves_the_donor_a_true_seal(versions):
    old = versions.install(0)
    assert versions.task(1).start(rig=SIGNAL_AT_LINK.format(4, 15)).wait().code == 0
    assert (old / MODULE).stat().st_nlink == 1
    assert is_true(old)


def test_a_kill_while_linking_costs_neither_version_anything(versions):
    old = versions.install(0)
    assert versions.task(1).start(rig=SIGNAL_AT_LINK.format(4, 9)).wait().code == -9
    assert MODULE in shared(old, versions.install(1))
    assert is_true(old)


def test_an_update_needs_room_only_for_what_has_changed(workshop, small_disk):
    disk = small_disk(150)
    versions = Versions(workshop, disk.path / "project")
    versions.hold(0)
    new = versions.task(1)
    disk.fill(leave=preflight.CLIENT_BYTES + MB)
    new.succeed()
    other = versions.task(2)
    assert other.run(rig=NO_LINKS.format(errno.EPERM)).outcome == "postponed"
    assert "the project folder needs" in other.summary.detail


@pytest.mark.parametrize(("shipped_mb", "free_mb"), [(0, 1), (8, 13)])
def test_a_file_that_the_donor_has_lost_is_not_unpacked_without_room(
    workshop, small_disk, shipped_mb, free_mb
):
    disk = small_disk(150)
    versions = Versions(workshop, disk.path / "project")
    old = versions.install(0)
    versions.hold(0)
    (old / "cargo").unlink()
    new = versions.task(1, data={"table": bytes(shipped_mb * MB)} if shipped_mb else ())
    disk.fill(leave=preflight.CLIENT_BYTES + free_mb * MB)
    assert new.run().outcome == "postponed"
    assert "the project folder needs" in new.summary.detail
    assert [path for path in old.parent.iterdir() if path.is_dir()] == [old]
    assert is_true(old, but="cargo")


def test_a_donor_is_evicted_if_sharing_leaves_too_little_room(workshop, small_disk):
    disk = small_disk(150)
    versions = Versions(workshop, disk.path / "project")
    unused = versions.install(0, keep=["cargo", "ballast"])
    claimed = versions.install(1)
    versions.hold(1)
    new = versions.task(2, keep=["cargo", "ballast"])
    disk.fill(leave=preflight.CLIENT_BYTES + MB)
    assert "cargo" in shared(claimed, versions.project / new.succeed())
    assert not unused.exists()
    assert is_true(claimed)


def test_tasks_of_several_versions_may_start_together(versions):
    old = versions.install(0)
    tasks = [versions.task(number % 3) for number in range(6)]
    for task in tasks:
        task.start()
    assert {task.wait().kind for task in tasks} == {"success"}
    assert not [note for task in tasks for note in task.summary.notes]
    assert (old / "cargo").stat().st_nlink == 3
