"""Compiles the files that stdin lists, as JSON triples of source, bytecode file and shown name.

With `--reuse`, a source whose own bytecode is up to date is not compiled again.
"""

import contextlib
import importlib.util
import json
import os
import py_compile
import struct
import sys

# PEP 552: the magic number, flags, and then either the source's hash or its time and size.
_HEADER = struct.Struct("<4sI8s")
_HASH_BASED = 1
_TIME_SLACK_SECONDS = 1  # as in `zipimport`, since an archive may keep only even seconds


def reuse(source: str, target: str) -> bool:
    """Write the source's own bytecode as `target`, if it is up to date. Tell whether it was."""
    try:
        with open(importlib.util.cache_from_source(source), "rb") as file:
            magic, flags, stamp = _HEADER.unpack(file.read(_HEADER.size))
            code = file.read()
    except (OSError, struct.error):
        return False
    with open(source, "rb") as file:
        digest, status = importlib.util.source_hash(file.read()), os.fstat(file.fileno())
    if flags & _HASH_BASED:
        is_current = stamp == digest
    else:
        time, size = struct.unpack("<II", stamp)
        is_as_old = abs(time - int(status.st_mtime)) <= _TIME_SLACK_SECONDS
        is_current = is_as_old and size == status.st_size
    if magic != importlib.util.MAGIC_NUMBER or not is_current:
        return False
    with open(f"{target}.part", "wb") as file:  # we may be killed at any time
        file.write(_HEADER.pack(magic, _HASH_BASED, digest) + code)
    os.replace(f"{target}.part", target)
    return True


if __name__ == "__main__":
    for source, target, name in json.load(sys.stdin):
        if "--reuse" in sys.argv and reuse(source, target):
            continue
        with contextlib.suppress(py_compile.PyCompileError):  # templates, and code for Python 2
            # Unchecked, since unpacking keeps no times; the store's own check guards the source.
            mode = py_compile.PycInvalidationMode.UNCHECKED_HASH
            py_compile.compile(source, target, name, doraise=True, invalidation_mode=mode)
