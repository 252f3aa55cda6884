"""Compiles the files that stdin lists, as JSON triples of source, bytecode file and shown name."""

import contextlib
import json
import py_compile
import sys

if __name__ == "__main__":
    for source, target, name in json.load(sys.stdin):
        with contextlib.suppress(py_compile.PyCompileError):  # templates, and code for Python 2
            # Unchecked, since unpacking keeps no times; the store's own check guards the source.
            mode = py_compile.PycInvalidationMode.UNCHECKED_HASH
            py_compile.compile(source, target, name, doraise=True, invalidation_mode=mode)
