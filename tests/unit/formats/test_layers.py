"""The layer format and the one unpacker."""

import dataclasses
import os
import random
import shutil
import subprocess
import tarfile
import tracemalloc

import pytest

from boincwrap import files
from boincwrap.formats import layer
from boincwrap.formats.job import Layer, Tree
from boincwrap.formats.layer import BadLayer, Entry
from boincwrap.host import host
from boincwrap.store.installed import Installed, PathTooLong
from boincwrap.store.relocate import PLACEHOLDER
from boincwrap_tools import cache
from boincwrap_tools.pack.layers import writer
from boincwrap_tools.pack.layers.items import Item
from support import system


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "root", lambda: tmp_path / "cache")  # some tests damage its files


def write(tmp_path, contents, *others):
    items = []
    for number, (name, data) in enumerate(contents.items()):
        (tmp_path / f"source{number}").write_bytes(data)
        items.append(Item(name, tmp_path / f"source{number}"))
    return writer.write("test", [*items, *others], relocatable=True)


def install(written, folder):
    folder.parent.mkdir(parents=True, exist_ok=True)
    tree = Installed(Tree((written,)), folder, cache.file)
    tree.install(3, files.unpaced)
    return tree


def read(folder):
    return {
        p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*") if p.is_file()
    }


@pytest.fixture
def contents():
    generator = random.Random(0)
    sizes = [0, 1, 511, 512, layer.FRAME_BYTES - 4096, 2 * layer.FRAME_BYTES + 7, 0]
    return {f"dé/{'x' * 30}/{n}": generator.randbytes(size) for n, size in enumerate(sizes)}


def test_files_that_frames_cut_through_come_out_whole(tmp_path, contents, monkeypatch):
    monkeypatch.delenv(writer.LEVEL_VARIABLE)  # as users pack
    assert read(install(write(tmp_path, contents), tmp_path / "out").folder) == contents


@pytest.mark.skipif(os.name == "nt", reason="links")
def test_folders_that_hold_no_file_are_made_too(tmp_path):
    link = Item("only/a/link", kind=layer.LINK, link="../../full/file")
    folders = [Item(name, kind=layer.FOLDER) for name in ("full", "quite/empty")]
    tree = install(write(tmp_path, {"full/file": b"data"}, link, *folders), tmp_path / "out")
    assert (tree.folder / "only/a/link").read_bytes() == b"data"
    assert os.listdir(tree.folder / "quite/empty") == []


@pytest.mark.skipif(os.name == "nt", reason="links and tar")
def test_standard_tools_open_a_layer(tmp_path, contents):
    system.require(shutil.which("zstd"), "zstd")
    written = write(tmp_path, contents, Item("link", kind=layer.LINK, link="dé"))
    (tmp_path / "out").mkdir()
    subprocess.run(
        ["tar", "--zstd", "-xf", cache.file(written.name)], cwd=tmp_path / "out", check=True
    )
    assert read(tmp_path / "out") == contents
    assert os.readlink(tmp_path / "out/link") == "dé"


@pytest.mark.large
def test_memory_does_not_grow_with_a_file(tmp_path, monkeypatch):
    monkeypatch.setattr(host, "buffer", lambda size: memoryview(bytearray(size)))  # to be traced
    written = write(tmp_path, {"big": bytes(200 << 20) + PLACEHOLDER + b"\0"})
    tracemalloc.start()
    install(written, tmp_path / "out")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * layer.FRAME_BYTES


def test_relocation(tmp_path):
    binary = b"\0a" + PLACEHOLDER + b"/x:" + PLACEHOLDER + b"/y\0tail"
    written = write(
        tmp_path, {"b": binary, "t": PLACEHOLDER * 2 + b"!", "p.py": b"x = '%s'" % PLACEHOLDER}
    )
    folder = install(written, tmp_path / "l'été").folder
    new, found = os.fsencode(folder.as_posix()), read(folder)
    assert found["t"] == new * 2 + b"!"
    assert (
        found["b"] == (b"\0a" + new + b"/x:" + new + b"/y").ljust(len(binary) - 4, b"\0") + b"tail"
    )
    exec(found["p.py"], names := {})
    assert names["x"] == folder.as_posix()


def test_the_files_that_hold_the_path_can_be_unpacked_without_the_others(tmp_path):
    contents = {"a": PLACEHOLDER, "m": bytes(layer.FRAME_BYTES + 9), "z": PLACEHOLDER + b"\0"}
    written = write(tmp_path, contents)
    index = layer.read_index(cache.file(written.name), written.index_sha256)
    last_frame_start = sum(frame.size for frame in index.frames[:-1])
    assert [entry.path for entry in index.entries if entry.offset > last_frame_start] == ["a", "z"]
    assert index.frames[-1].size < 4096
    assert read(install(written, tmp_path / "out").folder)["m"] == contents["m"]


def test_a_path_that_a_binary_cannot_hold_is_refused_before_unpacking(tmp_path):
    folder = tmp_path / ("x" * 200) / ("y" * 60)
    with pytest.raises(PathTooLong):
        install(write(tmp_path, {"b": PLACEHOLDER + b"\0"}), folder)
    assert not folder.exists()


@pytest.mark.parametrize("where", [0, 5000, -100, -1])
def test_a_flipped_bit_is_found_and_leaves_nothing(tmp_path, where):
    written = write(tmp_path, {"f": random.Random(0).randbytes(10_000)})
    data = bytearray(cache.file(written.name).read_bytes())
    data[where] ^= 1
    cache.file(written.name).write_bytes(data)
    with pytest.raises(BadLayer):
        install(written, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "entries",
    [
        [Entry("../escaped", "file")],
        [Entry("/escaped", "file")],
        [Entry("a/../../escaped", "file")],
        [Entry("..\\escaped", "file")],
        [Entry("C:escaped", "file")],
        [Entry("up", "link", link="..")],
        [Entry("root", "link", link="/")],
        [Entry("a/here", "link", link=".."), Entry("a/up", "link", link="here/..")],
        [Entry("a", "link", link="b"), Entry("a/escaped", "file")],
        [Entry("twice", "file"), Entry("twice", "file")],
        [Entry("huge", "file", 512, 1 << 40)],
        [Entry("one", "file", 512, 100), Entry("overlapping", "file", 512, 100)],
        [Entry(f"many{n}", "file") for n in range(9)],
    ],
    ids=lambda entries: entries[-1].path,
)
def test_a_layer_that_breaks_the_rules_is_refused_though_its_hashes_fit(tmp_path, entries):
    written = write(tmp_path, {"f": bytes(100)})
    index = layer.read_index(cache.file(written.name), written.index_sha256)
    frame, sha256 = dataclasses.replace(index, entries=entries).encode()
    with open(cache.file(written.name), "ab") as file:
        file.write(frame)
    with pytest.raises(BadLayer):
        install(Layer(written.name, sha256, 1 << 50, 2), tmp_path / "deep/out")
    assert not list(tmp_path.rglob("*escaped"))


@pytest.mark.parametrize(("declared", "fault"), [(1024, "larger"), (2 << 20, "smaller")])
def test_a_frame_of_another_size_than_declared_is_refused(tmp_path, declared, fault):
    written = write(tmp_path, {"f": bytes(1 << 20)})
    index = layer.read_index(cache.file(written.name), written.index_sha256)
    lying = layer.Index([index.frames[0]._replace(size=declared)], [Entry("f", "file", 512, 1)])
    frame, sha256 = lying.encode()
    with open(cache.file(written.name), "ab") as file:
        file.write(frame)
    with pytest.raises(BadLayer, match=f"{fault} than it declares"):
        install(Layer(written.name, sha256, 4096, 1), tmp_path / "out")


def test_a_repair_starts_again_if_its_new_file_is_removed(tmp_path):
    tree = install(write(tmp_path, {"f": b"good"}), tmp_path / "out")
    (tree.folder / "f").write_bytes(b"bad")
    staged, removed = tree.folder.with_suffix(".repair") / "f", []

    def remove_twice():
        if staged.exists() and len(removed) < 2:
            staged.unlink()
            removed.append(staged)

    tree.repair(tree.stamps(), {"f"}, 1, remove_twice)
    assert (read(tree.folder), len(removed)) == ({"f": b"good"}, 2)
    assert not tree.changed(tree.stamps())


def test_a_file_that_goes_just_before_the_seal_is_put_back(tmp_path):
    tree = Installed(Tree((write(tmp_path, {"f": b"good"}),)), tmp_path / "out", cache.file)
    removed = []

    def remove_once():
        if not removed and (tree.folder / "f").exists():
            removed.append((tree.folder / "f").unlink())

    tree.install(1, remove_once)
    assert (read(tree.folder), len(removed)) == ({"f": b"good"}, 1)


def test_a_file_that_goes_between_two_of_its_frames_has_no_hole(tmp_path):
    data = b"x" * (2 * layer.FRAME_BYTES)
    tree = Installed(Tree((write(tmp_path, {"f": data}),)), tmp_path / "out", cache.file)
    file, removed = tree.folder / "f", []

    def remove_once():
        if not removed and file.exists() and file.stat().st_size:
            removed.append(file.unlink())

    tree.install(1, remove_once)
    assert (file.read_bytes() == data, len(removed)) == (True, 1)


def test_a_file_that_ends_where_a_frame_does_comes_out_whole(tmp_path):
    contents = {"a": b"x" * (layer.FRAME_BYTES - tarfile.BLOCKSIZE), "b": b"y"}
    tree = Installed(Tree((write(tmp_path, contents),)), tmp_path / "out", cache.file)
    tree.install(1, files.unpaced)
    assert read(tree.folder) == contents


def test_changes_are_noticed_and_repaired(tmp_path):
    contents = {f"d/{name}": b"good" for name in ("deleted", "cut", "now a folder", "fine")}
    tree = install(write(tmp_path, contents | {"gone/f": b"x"}), tmp_path / "out")
    (tree.folder / "d/deleted").unlink()
    (tree.folder / "d/cut").write_bytes(b"g")
    (tree.folder / "d/now a folder").unlink()
    (tree.folder / "d/now a folder").mkdir()
    files.remove(tree.folder / "gone")
    changed = tree.changed(tree.stamps())
    assert (
        changed == tree.rotten(files.unpaced) == {"d/deleted", "d/cut", "d/now a folder", "gone/f"}
    )
    tree.repair(tree.stamps(), changed, 2, files.unpaced)
    assert read(tree.folder) == contents | {"gone/f": b"x"}
    assert not tree.changed(tree.stamps())
