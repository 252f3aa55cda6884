"""`pack` with a cache that is damaged, shared with another `pack`, or holds an earlier failure."""

import dataclasses
import hashlib
import json
import os
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import pytest

from boincwrap_tools import app as app_file
from boincwrap_tools import app_version, cache, platforms
from boincwrap_tools.pack import build, environment, publish
from boincwrap_tools.pack.sources import conda, download, install
from boincwrap_tools.pack.sources.lock import AppLock, Locked
from support import scripts
from support.tasks import write_app
from support.web import serving


def code_layer(app):
    job = build.build(app_file.load(app), prove=False).job
    return cache.file(job.python.code.layers[0].name)


def flip_a_byte(path):
    with open(path, "r+b") as file:
        first = file.read(1)
        file.seek(0)
        file.write(bytes([first[0] ^ 1]))


def cut_short(path):
    os.truncate(path, 9)


def assert_whole(version):
    for each in app_version.read(version).files:
        assert cache.file_digest(each.source)[:16] in each.source.name


@pytest.fixture
def app(tmp_path):
    """Its code layer is its own, so damage to that reaches no other test."""
    return write_app(tmp_path / "app", f"{scripts.QUICK}  # {tmp_path}")


@pytest.mark.parametrize("damage", [flip_a_byte, cut_short, os.remove])
def test_a_damaged_layer_is_built_again(app, damage):
    layer = code_layer(app)
    whole = layer.read_bytes()
    damage(layer)
    assert code_layer(app).read_bytes() == whole


def test_pack_also_finds_damage_that_no_write_has_caused(boincwrap, app, tmp_path, monkeypatch):
    # As when a disk decays: the file's times stay as they were.
    layer = code_layer(app)
    stamp, before = cache.stamp, cache.stamp(layer)

    def unchanged_stamp(path):
        return before if path == layer and path.exists() else stamp(path)

    monkeypatch.setattr(cache, "stamp", unchanged_stamp)
    flip_a_byte(layer)
    assert boincwrap("pack", app, "--out", tmp_path / "out").returncode == 0
    assert_whole(*tmp_path.glob("out/apps/*/*/*"))


def test_after_an_edit_the_environments_layers_are_not_read(app, monkeypatch):
    layers = build.build(app_file.load(app), prove=False).job.python.environment.layers
    read, file_digest = [], cache.file_digest
    monkeypatch.setattr(cache, "file_digest", lambda path: read.append(path) or file_digest(path))
    (app / "train.py").write_text("edited = True")
    code_layer(app)
    assert read
    assert not {cache.file(layer.name) for layer in layers} & set(read)


@pytest.mark.parametrize("first", ["release", "trial"])
def test_a_trial_takes_a_releases_layers_and_never_the_other_way(tmp_path, monkeypatch, first):
    never_built = {"file": "environment.yml", "drop": ["*", uuid.uuid4().hex]}
    release = app_file.load(write_app(tmp_path, environment=never_built))
    trial = dataclasses.replace(release, is_trial=True)
    order = [release, trial] if first == "release" else [trial, release]
    installs, real = [], install.install
    monkeypatch.setattr(install, "install", lambda *given: installs.append(1) or real(*given))
    built = [environment.build(each) for each in order]
    expected = (True, 1) if first == "release" else (False, 2)
    assert (built[0] == built[1], len(installs)) == expected
    assert environment.build(trial) == built[order.index(trial)]  # or a slot would unpack anew


def test_a_damaged_record_of_a_build_is_not_believed(use_empty_cache):
    use_empty_cache()
    built = Locked(("python=3.12",))
    cache.remember(Locked, "key", lambda: built)
    record = cache.folder("records") / "key"
    record.write_text(record.read_text().replace("3.12", "3.13"))
    assert cache.remember(Locked, "key", lambda: built) == built


def test_a_damaged_download_is_fetched_again(use_empty_cache):
    use_empty_cache()
    with serving(lambda _: (200, {}, b"archive")) as url:
        path, sha256 = download.fetch(url, "", "")
        flip_a_byte(path)
        assert download.fetch(url, sha256, "")[0].read_bytes() == b"archive"


def at_once(function, arguments):
    """Call `function` on each argument, in threads that start together."""
    start = threading.Barrier(len(arguments))

    def call(argument):
        start.wait()
        return function(argument)

    with ThreadPoolExecutor(len(arguments)) as pool:
        return list(pool.map(call, arguments))


def test_two_packs_of_one_app_into_one_folder_both_succeed(app, tmp_path):
    command = [sys.executable, "-m", "boincwrap_tools", "pack", app, "--out", tmp_path / "out"]
    results = at_once(lambda _: subprocess.run(command, capture_output=True, text=True), [1, 2])
    assert [each.returncode for each in results] == [0, 0], results
    assert_whole(*tmp_path.glob("out/apps/*/*/*"))


@pytest.mark.parametrize("classes", [["one", "one"], ["one", "two"]])
def test_versions_that_are_written_at_once_keep_every_plan_class(app, tmp_path, classes):
    packed, out = build.build(app_file.load(app), prove=False), tmp_path / "out"
    folders = at_once(
        lambda name: publish.publish(dataclasses.replace(packed, plan_class=name), out), classes
    )
    listed = ElementTree.parse(out / "plan_class_spec.xml").iter("name")
    assert {each.text for each in listed} == set(classes)
    for folder in folders:
        assert_whole(folder)


def test_environments_that_are_locked_at_once_are_all_kept(tmp_path):
    names = [f"target {number}" for number in range(8)]
    at_once(lambda name: AppLock(tmp_path).put(name, Locked((name,))), names)
    assert list(json.loads((tmp_path / "app.lock").read_text())["environments"]) == names


def test_a_file_that_two_packs_want_at_once_is_fetched_once(use_empty_cache):
    use_empty_cache()
    asked, sha256 = [], hashlib.sha256(b"archive").hexdigest()
    with serving(lambda _: asked.append(1) or (200, {}, b"archive")) as url:
        fetched = at_once(lambda _: download.fetch(url, sha256, "")[0].read_bytes(), [1, 2])
    assert (fetched, len(asked)) == ([b"archive"] * 2, 1)


def test_a_helper_python_is_not_replaced_under_its_user(use_empty_cache, tmp_path, monkeypatch):
    use_empty_cache()
    installed = []

    def install_slowly(packages, platform, prefix, origin):
        installed.append(prefix)
        time.sleep(0.2)
        (prefix / "bin").mkdir(parents=True)
        (prefix / "bin/python").touch()

    monkeypatch.setattr(conda, "solve", lambda *_: {})
    monkeypatch.setattr(conda, "install", install_slowly)
    for name in ("python.exe", "python39.dll"):
        (tmp_path / name).touch()
    found = at_once(lambda _: install.local_python(tmp_path, platforms.WINDOWS).stat(), [1, 2])
    assert (len(installed), found[0].st_ino) == (1, found[1].st_ino)


@pytest.mark.parametrize(
    ("script", "complaint"),
    [("import needy", "error: "), ("def later():\n    import needy", "warning: ")],
    ids=["error", "warning"],
)
def test_an_import_that_failed_is_tried_again(boincwrap, tmp_path, script, complaint):
    # The cache can outlive the temporary folder, and would recall an earlier run's success.
    elsewhere = tmp_path / str(uuid.uuid4())
    elsewhere.mkdir()
    app = write_app(tmp_path / "app", script, run={"env": {"PYTHONPATH": str(elsewhere)}})
    command = "pack", app, "--out", tmp_path / "out"
    assert complaint in boincwrap(*command).stderr
    (elsewhere / "needy.py").touch()
    mended = boincwrap(*command)
    assert (mended.returncode, "needy" in mended.stderr) == (0, False)
    assert "Trying" not in boincwrap(*command).stderr  # a success is remembered
