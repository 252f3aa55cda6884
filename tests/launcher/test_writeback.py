"""A large tree does not take over the volunteer's page cache. The disk is a real ext4."""

import contextlib
import ctypes
import mmap

import pytest

from boincwrap import files
from boincwrap.formats.job import MB, Tree
from boincwrap.host import host
from boincwrap.store import writeback
from boincwrap.store.installed import Installed
from boincwrap_tools import cache
from boincwrap_tools.pack.layers import writer
from boincwrap_tools.pack.layers.items import Item
from support.power import Ext4

CONTENT = bytes(range(251)) * (80 * MB // 251)


def share_in_memory(path):
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        pages = (ctypes.c_ubyte * -(-len(mapped) // mmap.PAGESIZE))()
        start = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(mapped)))
        assert not ctypes.CDLL(None).mincore(start, ctypes.c_size_t(len(mapped)), pages)
    return sum(page & 1 for page in pages) / len(pages)


@pytest.mark.parametrize("is_large", [False, True])
def test_only_a_large_tree_leaves_the_cache_and_both_are_whole(
    tmp_path, disk, monkeypatch, is_large
):
    monkeypatch.setattr(writeback, "_MOST_LONG_WRITES_IN_MEMORY", 2)
    if is_large:
        monkeypatch.setattr(writeback, "LARGE_TREE_BYTES", len(CONTENT) - 1)
    (tmp_path / "source").write_bytes(CONTENT)
    layer = writer.write("test", [Item("library", tmp_path / "source")])
    Installed(Tree((layer,)), disk.path / "tree", cache.file).install(2, files.unpaced)
    share = share_in_memory(disk.path / "tree/library")
    assert share < 0.5 if is_large else share > 0.9
    disk.cut_power()
    disk.power_on()
    assert (disk.path / "tree/library").read_bytes() == CONTENT


def test_a_write_that_the_disk_has_lost_is_an_error(small_disk):
    below = small_disk(30)  # too small for the file system on it, as a thin volume may be
    with contextlib.closing(Ext4(below.path / "disk")) as disk:
        with open(disk.path / "file", "wb", buffering=0) as file:
            host.start_writeback(file.fileno(), 0, file.write(CONTENT))
        with pytest.raises(OSError, match=r"Input/output error|No space left") as lost:
            host.drop_from_cache(file.name, 0, len(CONTENT))
    assert lost.traceback[-1].name == "drop_from_cache"  # and not in opening the file
