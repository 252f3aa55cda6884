"""The least that each phase of a start can take: its library or system calls alone, on one core.

Only the disk's two floors have several writers, so that more cores could not beat them.
"""

import hashlib
import json
import mmap
import os
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import zstandard

from benchmarks import Row
from boincwrap import files
from boincwrap.formats import layer, layout
from boincwrap.store import provider, unpack
from boincwrap.store.writeback import Writeback
from support.tasks import ROOT

# Hides the CPU's SHA extensions from OpenSSL, which hashes for Python.
WITHOUT_SHA = {"OPENSSL_ia32cap": ":~0x20000000"}
HASHING = """
import hashlib, sys, time
data = b"x" * int(sys.argv[1])  # zeros would be paged in only as they are hashed
started = time.perf_counter()
hashlib.sha256(data)
print(time.perf_counter() - started)
"""
ROUNDS = 3
WRITERS = 4


def rows(task, folder):
    """`task` has not run, but its environment is in the store."""
    tree = task.slot.version.job().python.environment
    prefix = provider.folder_of(tree, task.folder, str(task.slot.project))
    indexes = indexes_of(task)
    rounds = [dict(_phases(task, indexes, prefix, folder / str(n))) for n in range(ROUNDS)]
    for name in rounds[0]:
        times = [each[name] for each in rounds]
        middle, spread = statistics.median(times), f"{min(times):.3f} to {max(times):.3f} s"
        yield Row(f"floor: {name}", "", f"{middle:.3f} s", spread, "", True)


def indexes_of(task):
    """The indexes of the environment's layers, by their files."""
    return {
        path: layer.read_index(path, each.index_sha256)
        for each in task.slot.version.job().python.environment.layers
        if (path := task.slot.project / each.name)
    }


def _phases(task, indexes, prefix, folder):
    entries = [entry for index in indexes.values() for entry in index.entries]
    regular = [entry for entry in entries if entry.kind in (layer.FILE, layer.PROGRAM)]
    folders = unpack.folders_of(entries)
    frames = list(_frames(indexes))
    yield "reading the layers", _timed(lambda: _each(len, _frames(indexes)))
    yield "hashing them", _timed(lambda: _each(hashlib.sha256, frames))
    command = [sys.executable, "-c", HASHING, str(sum(map(len, frames)))]
    yield (
        "the same, without SHA instructions",
        float(subprocess.check_output(command, env=WITHOUT_SHA)),
    )
    yield "decompressing", _timed(lambda: _each(zstandard.decompress, frames))
    os.sync()
    yield "creating the files", _timed(lambda: _create(folder / "files", folders, regular))
    yield "syncing them", _timed(os.sync)
    size = sum(entry.size for entry in regular)
    yield "the disk alone, for as many bytes", _timed(lambda: _write_directly(folder, size))
    _each(os.unlink, list(folder.glob("direct*")))  # to make room
    os.sync()
    name = "creating and syncing the files side by side"
    yield name, _timed(lambda: _create_side_by_side(folder / "side", folders, regular))
    yield "linking them instead", _timed(lambda: _link(prefix, folder / "links", folders, regular))
    paths = [f"{prefix}/{entry.path}" for entry in entries]
    yield "a `stat` of each", _timed(lambda: _each(os.lstat, paths))
    yield "reading the indexes", _timed(lambda: _each(_read_index, indexes))
    seal = prefix.with_suffix(".seal")
    yield "reading one seal and writing two", _timed(lambda: _copy_twice(seal, folder))
    name = "unpacking the files that hold the path"
    yield name, _timed(lambda: _unpack_unshared(indexes, folder / "unshared"))
    copies = [each for each in task.slot.version.files if each.copy_file]
    copy = lambda each: each.copy_to(folder / "launcher" / each.logical_name)  # noqa: E731
    yield "copying the launcher", _timed(lambda: _each(copy, copies))
    pythons = {
        "boincwrap.launcher": [task.folder / layout.RUNTIME / "bin/python", "-ISc"],
        "boinctask._bootstrap": [prefix / "bin/python", "-Bc"],
    }
    bare = [[*python, ""] for python in pythons.values()]
    yield "starting two Pythons", _timed(lambda: _each(subprocess.check_call, bare))
    loaded = [[*python, _others_imports(python, module)] for module, python in pythons.items()]
    name = "the same, with the libraries that our code imports"
    yield name, _timed(lambda: _each(subprocess.check_call, loaded))


def _others_imports(python, module):
    """Write code that imports what our module does, but nothing of ours."""
    listing = f"import sys, {module}; print(*sys.modules)"
    names = subprocess.check_output([*python, listing], env={"PYTHONPATH": ROOT / "wrapper"})
    others = [name for name in names.decode().split() if not name.startswith(("boinc", "__main__"))]
    return f"import gc, os; gc.disable(); import {', '.join(others)}; os._exit(0)"


def _timed(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def _each(function, values):
    for value in values:
        function(value)


def _frames(indexes):
    for path, index in indexes.items():
        with open(path, "rb", buffering=0) as file:
            yield from (file.read(frame.stored_size) for frame in index.frames)


def _read_index(path):
    with open(path, "rb") as file:
        end = file.seek(-4, os.SEEK_END)
        length = int.from_bytes(file.read(4), "little")
        file.seek(end - length)
        json.loads(zstandard.decompress(file.read(length)))


def _copy_twice(seal, folder):
    fields = json.loads(seal.read_bytes())
    for name in ("new.seal", "old.seal"):
        files.write(folder / name, json.dumps(fields).encode())


def _unpack_unshared(indexes, root):
    """Use the launcher's own code, which adds little to its system calls for so few files."""
    sources = [
        unpack.Source(path, index.frames, [entry for entry in index.entries if entry.prefixes])
        for path, index in indexes.items()
    ]
    unpack.unpack(sources, root, root, 1, files.unpaced)


def _make_folders(root, folders):
    root.mkdir(parents=True)
    _each(os.mkdir, (f"{root}/{name}" for name in folders))


def _create(root, folders, entries):
    _make_folders(root, folders)
    _fill(root, entries, lambda *_: None)


def _create_side_by_side(root, folders, entries):
    """Keep the disk busy from the start, as the launcher does, but with nothing to decompress."""
    _make_folders(root, folders)
    writeback = Writeback(sum(entry.size for entry in entries))
    shares = [entries[number::WRITERS] for number in range(WRITERS)]
    with ThreadPoolExecutor(WRITERS) as pool:
        list(pool.map(lambda share: _fill(root, share, writeback.wrote), shares))
    os.sync()


def _fill(root, entries, wrote):
    data = memoryview(os.urandom(1 << 20) * 8)
    for entry in entries:
        path = f"{root}/{entry.path}"
        fd = os.open(path, os.O_WRONLY | os.O_CREAT)
        for start in range(0, entry.size, len(data)):
            wrote(path, fd, start, os.write(fd, data[: entry.size - start]))
        os.close(fd)


def _write_directly(folder, size):
    """Write a few large files side by side, past the page cache, and sync them."""
    data = mmap.mmap(-1, layer.FRAME_BYTES)  # aligned, as direct writes must be
    data.write(os.urandom(layer.FRAME_BYTES))
    writes = size // WRITERS // len(data)

    def write(number):
        fd = os.open(folder / f"direct{number}", os.O_WRONLY | os.O_CREAT | os.O_DIRECT)
        os.posix_fallocate(fd, 0, writes * len(data))
        for _ in range(writes):
            os.write(fd, data)
        os.fsync(fd)
        os.close(fd)

    with ThreadPoolExecutor(WRITERS) as pool:
        list(pool.map(write, range(WRITERS)))


def _link(prefix, root, folders, entries):
    _make_folders(root, folders)
    for entry in entries:
        os.link(f"{prefix}/{entry.path}", f"{root}/{entry.path}")
