"""Which files may go into a layer."""

import marshal
import os
import py_compile
import sys
import uuid
from dataclasses import replace
from pathlib import Path

import pytest

from boincwrap import files
from boincwrap.formats.job import Tree
from boincwrap.store.installed import Installed
from boincwrap.store.relocate import PLACEHOLDER
from boincwrap_tools import app as app_file
from boincwrap_tools import cache
from boincwrap_tools.errors import UserError
from boincwrap_tools.pack.layers import bytecode, windows_paths
from boincwrap_tools.pack.layers.groups import GroupWriter
from boincwrap_tools.pack.layers.items import Item
from support.tasks import wait_for, write_app, write_files


@pytest.mark.parametrize(
    ("paths", "words"),
    [
        (["app/Data/a", "app/data/b"], "app/Data and app/data .they differ only in case"),
        (["app/aux.py"], "app/aux.py .a reserved"),
        (["app/a?b", "app/end."], "a.b .a reserved.*end. .a reserved"),
        (["app/" + "x" * 170], "xxx .over 1\\d\\d characters"),
    ],
)
def test_what_windows_cannot_hold_is_named(tmp_path, paths, words):
    with pytest.raises(UserError, match=words):
        windows_paths.refuse_unfit(["app/console.py", *paths], app_file.load(write_app(tmp_path)))


def test_bytecode_has_its_lines_and_only_what_is_kept_has_columns(tmp_path):
    source = write_files(tmp_path, {"source": "pass\nx = 1"}) / "source"
    names = "plain.py", "kept.py", "torch/testing/_internal/helper.py"
    version = "{}.{}".format(*sys.version_info)
    writer = GroupWriter(Path(sys.executable), version, True, "kept.py".__eq__)
    (written,) = writer.write({"test": [Item(name, source) for name in names]}).values()
    Installed(Tree((written,)), tmp_path / "tree", cache.file).install(1, files.unpaced)
    last_positions = {
        path.name.partition(".")[0]: [*marshal.loads(path.read_bytes()[16:]).co_positions()][-1]
        for path in tmp_path.glob("tree/**/*.pyc")
    }
    assert last_positions == {"plain": (2, 2, None, None), "kept": (2, 2, 0, 1)}


@pytest.mark.parametrize(
    ("mode", "text", "seconds_later", "is_reused"),
    [
        ("TIMESTAMP", "x = 1", 0, True),
        ("TIMESTAMP", "x = 1", 1, True),
        ("TIMESTAMP", "x = 2", 2, False),
        ("TIMESTAMP", "x = 22", 0, False),
        ("CHECKED_HASH", "x = 1", 9, True),
        ("CHECKED_HASH", "x = 2", 0, False),
        ("UNCHECKED_HASH", "x = 2", 0, False),
    ],
)
def test_a_quick_build_takes_a_packages_own_bytecode_if_that_is_current(
    tmp_path, mode, text, seconds_later, is_reused
):
    source = write_files(tmp_path, {"a.py": "x = 1"}) / "a.py"
    os.utime(source, (1000, 1000))
    py_compile.compile(
        source, dfile="theirs", invalidation_mode=py_compile.PycInvalidationMode[mode]
    )
    source.write_text(text)
    os.utime(source, (1000, 1000 + seconds_later))
    for options, name in (
        (bytecode.QUICK, "theirs" if is_reused else "a.py"),
        (bytecode.WHOLE, "a.py"),
    ):
        made = bytecode.compile_all(Path(sys.executable), {"a.py": source}, tmp_path, options)
        data = made["a.py"].read_bytes()
        code = marshal.loads(data[16:])
        assert (code.co_filename, code.co_consts[0]) == (name, int(text[4:]))
        assert data[4:8] == b"\1\0\0\0"  # unchecked, since a host's files have other times


def test_bytecode_from_an_early_start_is_used_only_for_the_same_source(tmp_path):
    sources = {"first": "x = 'first'", "second": "x = 'second'", "third": b"# " + PLACEHOLDER}
    write_files(tmp_path, sources)
    same, rewritten = Item("a.py", tmp_path / "first"), Item("b.py", tmp_path / "first")
    relocated = Item("c.py", tmp_path / "third")
    writer = GroupWriter(Path(sys.executable), "3.11", True, lambda _: False)
    with writer.starting_early([same, rewritten, relocated], tmp_path):
        wait_for(lambda: len(list(tmp_path.glob("*.pyc"))) == 3)
    (tmp_path / "first").write_text(f"x = 'compiled again'  # {uuid.uuid4()}")  # never cached
    items = [same, replace(rewritten, source=tmp_path / "second"), relocated]
    (written,) = writer.write({"test": items}).values()
    Installed(Tree((written,)), tmp_path / "tree", cache.file).install(1, files.unpaced)
    found = {
        path.name[0]: marshal.loads(path.read_bytes()[16:]).co_consts[0]
        for path in tmp_path.glob("tree/**/*.pyc")
    }
    assert found == {"a": "first", "b": "second"}
