"""The floor of unpacking as a whole: only the calls that no unpacker can do without.

It hashes, decompresses, writes and syncs, in a process for each core, so that no thread waits for
the interpreter. It has no index to read, checks no path, relocates nothing and seals nothing.
"""

import hashlib
import multiprocessing
import os
import time

from benchmarks.starts import bring_into_cache
from boincwrap.formats import layer
from boincwrap.host import host
from boincwrap.store import unpack
from boincwrap.store.writeback import Writeback


def seconds(indexes, root):
    """Unpack the regular files of these layers into a new folder, and say how long that took."""
    sources = [unpack.whole(path, index) for path, index in indexes.items()]
    pieces = [piece for source in sources for piece in unpack._pieces(source, ())]
    entries = [entry for source in sources for entry in source.entries]
    folders, writeback = unpack.folders_of(entries), Writeback(sum(each.size for each in entries))
    context = multiprocessing.get_context("fork")
    taken, start = context.Value("i", 0), context.Barrier(os.cpu_count() + 1)
    workers = [
        context.Process(target=_work, args=[pieces, taken, start, root, writeback])
        for _ in range(os.cpu_count())
    ]
    for worker in workers:
        worker.start()
    os.sync()
    bring_into_cache(indexes)
    started = time.perf_counter()
    for name in ("", *folders):
        os.mkdir(f"{root}/{name}")
    start.wait()
    for worker in workers:
        worker.join()
    os.sync()
    assert not any(worker.exitcode for worker in workers)
    return time.perf_counter() - started


def _work(pieces, taken, start, root, writeback):
    stored, content = host.buffer(2 * layer.FRAME_BYTES), host.buffer(layer.FRAME_BYTES)
    start.wait()
    while True:
        with taken.get_lock():
            number, taken.value = taken.value, taken.value + 1
        if number >= len(pieces):
            return
        piece = pieces[number]
        frame, data = stored[: piece.frame.stored_size], content[: piece.frame.size]
        with open(piece.layer, "rb", buffering=0) as file:
            os.preadv(file.fileno(), [frame], piece.position)
        hashlib.sha256(frame)
        layer.decompress_into(data, frame, piece.layer)
        for entry in piece.entries:
            path, first = f"{root}/{entry.path}", entry.offset - piece.offset
            part, offset = data[max(first, 0) : first + entry.size], max(-first, 0)
            fd = os.open(path, os.O_WRONLY | os.O_CREAT)
            writeback.wrote(path, fd, offset, os.pwrite(fd, part, offset))
            os.close(fd)
