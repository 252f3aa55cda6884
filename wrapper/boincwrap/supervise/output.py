"""Drains the app's output into a capped log, so that no flood blocks it or grows the launcher."""

import contextlib
import os
import threading
from pathlib import Path

from boincwrap import host

LOG_BYTES = 1 << 20  # then the log becomes `script.log.1`
TAIL_BYTES = 1 << 15


class Output:
    def __init__(self, log: Path) -> None:
        self.count = 0
        self._log = log
        self._tail = b""
        self._reader, self.writer = os.pipe()
        self._thread = threading.Thread(target=self._drain, daemon=True)
        self._thread.start()

    def close(self) -> str:
        """Once the tree has ended. Returns the tail, from a whole line on."""
        os.close(self.writer)
        self._thread.join(5)
        text = self._tail.decode(errors="replace").replace("\r\n", "\n")
        if self.count > TAIL_BYTES:
            text = text.partition("\n")[2] or text
        # Of a progress bar that redraws itself, keep what a terminal would show.
        return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))

    def _drain(self) -> None:
        while data := os.read(self._reader, 1 << 16):
            self.count += len(data)
            self._tail = (self._tail + data)[-TAIL_BYTES:]
            with contextlib.suppress(OSError):  # a full disk is the script's to notice
                self._write(data)
        os.close(self._reader)

    def _write(self, data: bytes) -> None:
        with open(self._log, "ab", buffering=0) as log:
            log.write(data)
            full = log.tell() >= LOG_BYTES
        if full:
            host.patiently(os.replace, self._log, f"{self._log}.1")


class Redirected:
    """What a step adds, from now on, to the file that its stderr is sent to."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._start = os.path.getsize(path) if os.path.exists(path) else 0

    def tail(self) -> str:
        with contextlib.suppress(OSError), open(self._path, "rb") as file:
            file.seek(max(self._start, os.fstat(file.fileno()).st_size - TAIL_BYTES))
            return file.read(TAIL_BYTES).decode(errors="replace")
        return ""
