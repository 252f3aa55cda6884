"""Unpacking and copying inputs: their limits, and links in the working folder."""

import bz2
import gzip
import lzma
import os
import struct
import tarfile
import tracemalloc
import zipfile
from dataclasses import replace

import pytest
import zstandard

from boincwrap import files
from boincwrap.client.init_data import Arguments, InitData
from boincwrap.formats import layout
from boincwrap.formats.job import MB, Input, Job
from boincwrap.host import host
from boincwrap.store.preflight import NoRoom
from boincwrap.task import inputs, room
from boincwrap.task.context import Task
from boincwrap.task.failure import Failure
from support.archives import entry, hard_link, needs_links, sparse, symbolic_link, tarred, zipped
from support.tasks import write_files

COMPRESSORS = [bytes, gzip.compress, bz2.compress, lzma.compress, zstandard.compress]
METHODS = [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA]


@pytest.fixture
def work(tmp_path):
    (tmp_path / "slot" / layout.TMP).mkdir(parents=True)
    (tmp_path / "slot" / layout.WORK).mkdir()
    return tmp_path / "slot" / layout.WORK


def fetch(work, *contents, bound=MB, name="in{}", unpack=True):
    slot, names = work.parents[1], [name.format(number) for number in range(len(contents))]
    for number, content in enumerate(contents):
        write_files(slot.parent, {f"download{number}": content})
        write_files(slot, {names[number]: f"<soft_link>../download{number}</soft_link>"})
    job = Job("app", "1.00", (), inputs=tuple(Input(each, unpack) for each in names))
    task = Task(slot, work, InitData(rsc_disk_bound=bound), job, Arguments(None, None, ()))
    inputs.size(task)
    inputs.fetch(task, files.unpaced)


def refusal(work, *contents, **options):
    with pytest.raises(Failure) as refused:
        fetch(work, *contents, **options)
    assert refused.value.diagnosis.cause.name == "bad-input"
    return refused.value.diagnosis.detail


@pytest.mark.parametrize("compress", COMPRESSORS)
@needs_links
def test_every_kind_of_tar_is_unpacked_within_the_bound(work, compress):
    unknown = entry("unknown", bytes(2 * MB), type=b"Z")
    entries = entry("d/" * 60 + "f", b"x"), sparse("s", 3), unknown, entry("big", bytes(5 * MB))
    links = hard_link("h", "s"), hard_link("h", "h"), symbolic_link("l", "h")
    archive = compress(tarred(*entries, *links))
    assert "rsc_disk_bound" in refusal(work, archive, bound=4 * MB)
    assert not os.listdir(work)
    fetch(work, archive, bound=8 * MB)
    assert sorted(os.listdir(work)) == ["big", "d", "h", "l", "s"]
    assert ((work / "l").read_bytes(), (work / "big").stat().st_size) == (b"\0\0x", 5 * MB)


@pytest.mark.parametrize("method", METHODS)
def test_every_kind_of_zip_is_unpacked_within_the_bound(work, method):
    assert "rsc_disk_bound" in refusal(work, zipped({"f": bytes(2 * MB)}, method))
    fetch(work, zipped({"d/": "", "d/f": "text", "empty": ""}, method))
    assert ((work / "d/f").read_text(), (work / "empty").read_text()) == ("text", "")


@pytest.mark.parametrize("method", METHODS[1:])
def test_a_zip_that_understates_a_size_takes_neither_disk_nor_memory(work, method):
    archive = bytearray(zipped({"f": bytes(16 * MB)}, method))
    struct.pack_into("<I", archive, archive.rindex(b"PK\x01\x02") + 24, 5000)
    tracemalloc.start()
    try:
        assert "not a whole" in refusal(work, bytes(archive))
        assert tracemalloc.get_traced_memory()[1] < 12 * MB  # LZMA's dictionary takes 8
    finally:
        tracemalloc.stop()


TOO_LARGE = {
    "sparse": [tarred(sparse("f", 1 << 50))],
    "overstated": [tarred(entry("f", size=1 << 50))],
    "hard links": [tarred(entry("f", bytes(MB // 3)), *(hard_link(name, "f") for name in "abc"))],
    "one file again and again": [tarred(*[sparse("f", MB // 3)] * 4)],
    "skipped": [tarred(entry("f", bytes(2 * MB), type=b"Z"))],
    "after the end": [gzip.compress(tarred(entry("f")) + bytes(2 * MB))],
    "together": [tarred(sparse("a", MB // 2)), zipped({"b": bytes(MB // 2)})],
}


@pytest.mark.parametrize("kind", TOO_LARGE)
def test_every_byte_counts(work, kind):
    assert "rsc_disk_bound is 1048576" in refusal(work, *TOO_LARGE[kind])


DAMAGED = {
    "long header": lambda: entry("h", type=tarfile.XHDTYPE, size=1 << 32),
    "long name": lambda: entry("h", type=tarfile.GNUTYPE_LONGNAME, size=1 << 32),
    "many long headers": lambda: entry("f", form=tarfile.PAX_FORMAT, uname="x" * 100_000) * 20,
    "negative size": lambda: entry("a") + entry("f", size=-512),
    "wrong checksum": lambda: entry("a") + b"x" + entry("f")[1:],
    "name too long": lambda: entry("x" * 300),
    "too deep": lambda: entry("d/" * 200 + "f"),
    "loop": lambda: symbolic_link("a", "b") + symbolic_link("b", "a") + entry("a/f"),
    "hard link over its original": lambda: entry("d/f") + hard_link("d", "d/f"),
    "hard link out": lambda: hard_link("f", "../../in0"),
}


@pytest.mark.parametrize("kind", DAMAGED)
def test_nonsense_in_a_header_is_bad_input(work, kind):
    assert "cannot be unpacked" in refusal(work, tarred(DAMAGED[kind]()))
    assert not os.listdir(work)


def test_data_after_a_hard_link_is_put_down_to_conda_pack(work):
    link = entry("copy", b"text", type=tarfile.LNKTYPE, linkname="f")
    detail = refusal(work, tarred(entry("f", b"text"), link, entry("later")))
    assert "hard link 'copy'" in detail
    assert "UV_LINK_MODE=copy" in detail


MANY = {
    "zip": [zipped(dict.fromkeys(map(str, range(21)), ""))],
    "files": [tarred(entry("f") * 21)],
    "folders": [tarred(entry("d", type=tarfile.DIRTYPE) * 21)],
    "devices": [tarred(entry("d", type=tarfile.FIFOTYPE) * 21)],
    "folders that are only implied": [tarred(entry("d/" * 21 + "f"))],
    "together": [tarred(entry("f") * 11)] * 2,
}


@pytest.mark.parametrize("kind", MANY)
def test_every_entry_counts(work, monkeypatch, kind):
    monkeypatch.setattr(room, "_MOST_ENTRIES", 20)
    assert "more than 20 entries" in refusal(work, *MANY[kind], bound=0)


def test_what_a_killed_launch_has_left_does_not_count_twice(work):
    (work / "f").write_bytes(bytes(MB * 3 // 4))
    fetch(work, tarred(sparse("f", MB * 3 // 4)))
    assert (work / "f").read_bytes().endswith(b"x")


def test_with_no_bound_the_client_keeps_its_room(work, monkeypatch):
    space = host.space(work)
    monkeypatch.setattr(host, "space", lambda _: replace(space, bytes=34 * MB - files.size(work)))
    with pytest.raises(NoRoom):
        fetch(work, tarred(*(sparse(name, MB) for name in "abc")), bound=0)
    assert not os.listdir(work)


@pytest.mark.parametrize(
    ("name", "content", "unpack"),
    [
        ("in", zipped({"data/deep/a": "new"}), True),
        ("in", zipped({"data/": "", "data/deep/": "", "data/deep/a": "new"}), True),
        ("data/deep/a", b"new", False),
    ],
    ids=["entry", "folder entries", "plain input"],
)
@needs_links
def test_an_input_below_a_link_hides_only_the_file_of_its_name(work, name, content, unpack):
    shipped = write_files(work.parents[2] / "shipped", {"deep/a": "old", "deep/b": "b", "c": "c"})
    (work / "data").symlink_to(shipped)
    fetch(work, content, name=name, unpack=unpack)
    seen = [(work / "data" / each).read_text() for each in ("deep/a", "deep/b", "c")]
    assert (seen, (shipped / "deep/a").read_text()) == (["new", "b", "c"], "old")


@pytest.mark.parametrize(("content", "unpack"), [(zipped({"a": "new"}), True), (b"new", False)])
@needs_links
def test_an_input_replaces_a_link_of_its_name(work, content, unpack):
    shipped = write_files(work.parents[2], {"shipped": "old"}) / "shipped"
    for name in ("a", "a.partial"):
        (work / name).symlink_to(shipped)
    fetch(work, content, name="a", unpack=unpack)
    assert ((work / "a").read_text(), shipped.read_text()) == ("new", "old")


@needs_links
def test_an_archives_own_link_does_not_reach_shipped_files(work):
    shipped = write_files(work.parents[2] / "shipped", {"a": "old"})
    (work / "data").symlink_to(shipped)
    fetch(work, tarred(symbolic_link("alias", "data"), entry("alias/a", b"new")))
    assert (shipped / "a").read_text() == "old"
    undone = entry("d/a"), symbolic_link("d", "data"), entry("../outside")
    assert "outside" in refusal(work, tarred(*undone))
    assert (shipped / "a").read_text() == "old"
