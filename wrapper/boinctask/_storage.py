"""Checkpoint files: two generations, each written whole or not at all, and checksummed.

A file is one line of JSON (`format`, `task`), the payload, and the SHA-256 of both.
"""

from __future__ import annotations

import contextlib
import hashlib
import io
import json
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from . import _task
from ._wire import Note

FORMAT = 1
_DIGEST_BYTES = 32
_CHUNK_BYTES = 1 << 22


class _HashingWriter:
    def __init__(self, file: io.BufferedWriter) -> None:
        self._file = file
        self.digest = hashlib.sha256()

    def write(self, data: Any) -> None:
        view = data.raw() if hasattr(data, "raw") else memoryview(data)  # a PickleBuffer
        for start in range(0, len(view), _CHUNK_BYTES):
            chunk = view[start : start + _CHUNK_BYTES]
            self.digest.update(chunk)
            self._file.write(chunk)
            _task.alive()  # a slow disk is no hang


def _replace(source: Path, target: Path) -> None:
    for _ in range(50):
        try:
            return os.replace(source, target)
        except PermissionError:  # on Windows, while a virus scanner reads the new file
            time.sleep(0.1)
    return os.replace(source, target)


class Storage:
    def __init__(self, folder: str, task: str) -> None:
        self._folder = Path(folder)
        self._newest = self._folder / "newest"
        self._older = self._folder / "older"
        self._partial = self._folder / "partial"
        self._header = {"format": FORMAT, "task": task}

    def save(self, write_payload: Callable[[_HashingWriter], None]) -> None:
        try:
            with open(self._partial, "wb") as file:
                writer = _HashingWriter(file)
                writer.write(json.dumps(self._header).encode() + b"\n")
                write_payload(writer)
                file.write(writer.digest.digest())
                file.flush()
                os.fsync(file.fileno())
        except BaseException:
            self._partial.unlink(missing_ok=True)
            raise
        with contextlib.suppress(FileNotFoundError):
            _replace(self._newest, self._older)
        _replace(self._partial, self._newest)
        self._sync_folder()

    def load(self, read_payload: Callable[[io.BufferedReader], None]) -> bool:
        """Read the newest sound generation, if there is one."""
        self._partial.unlink(missing_ok=True)
        faults: list[str] = []
        for path in filter(Path.exists, (self._newest, self._older)):
            try:
                fault = self._fault(path)
            except OSError as error:
                fault = f"could not be read ({error.strerror})"
            if fault is None:
                if faults:
                    _task.emit(Note(f"{faults[0]}; resumed from the older one"))
                with open(path, "rb") as file:
                    file.readline()
                    read_payload(file)
                return True
            faults.append(f"the {path.name} checkpoint {fault}")
            path.unlink()  # or the next save would rotate it over the sound one
        if faults:
            _task.emit(Note(f"{' and '.join(faults)}; started afresh"))
        return False

    def _fault(self, path: Path) -> str | None:
        digest = hashlib.sha256()
        with open(path, "rb") as file:
            left = os.fstat(file.fileno()).st_size - _DIGEST_BYTES
            while left > 0 and (chunk := file.read(min(left, _CHUNK_BYTES))):
                digest.update(chunk)
                left -= len(chunk)
            if file.read() != digest.digest():
                return "was damaged"
            file.seek(0)
            header = json.loads(file.readline())
        if header["format"] != FORMAT:
            return f"had the unknown format {header['format']}"
        return None if header == self._header else "belonged to another task"

    def _sync_folder(self) -> None:
        # Windows cannot open a folder, and some file systems cannot sync one.
        with contextlib.suppress(OSError):
            folder = os.open(self._folder, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
