"""The launcher's side of its guardians: starting one, giving it a command, and collecting it."""

import contextlib
import marshal
import os
import signal
import sys
import time
from collections.abc import Iterator
from typing import Any, ClassVar

from boinctask import _shm
from boincwrap.host.posix import guardian

# It loads the two files without their packages, which would double its size.
_MAIN = "import sys; sys.path += sys.argv[1:]; import _shm, guardian; guardian.main(_shm.clear)"
_PATIENCE_SECONDS = 10
_POLL_SECONDS = 0.005


class Guardian:
    """One process of `guardian.py`. Until it has a command, its errors go to `stderr`."""

    living: ClassVar[set[int]] = set()

    def __init__(self, stderr: int) -> None:
        folders = (os.path.dirname(module.__file__ or "") for module in (guardian, _shm))
        stdin, orders = os.pipe()
        reports, stdout = os.pipe()
        self._orders, self.reports = os.fdopen(orders, "wb"), os.fdopen(reports, "rb")
        standard_files = enumerate((stdin, stdout, stderr))
        try:
            # Importing `subprocess` for this would make the launcher larger.
            self.pid = os.posix_spawn(
                sys.executable,
                [sys.executable, "-ISBXutf8", "-c", _MAIN, *folders],
                os.environ,
                file_actions=[(os.POSIX_SPAWN_DUP2, fd, number) for number, fd in standard_files],
            )
        finally:
            os.close(stdin)
            os.close(stdout)
        self._status: int | None = None
        self.living.add(self.pid)

    def is_ready(self) -> bool:
        """Wait until it has started, and tell whether it is still there to take a command."""
        return self.reports.readline() == guardian.READY and self._poll() is None

    def start(self, *orders: Any) -> int:
        """Have it start the app. Return the app's pid, or 0 if the guardian has died."""
        with contextlib.suppress(BrokenPipeError):
            marshal.dump(orders, self._orders)
            self._orders.flush()
        number, _, path = self.reports.readline().rstrip().partition(b" ")
        pid = int(number or 0)
        if pid < 0:
            raise OSError(-pid, os.strerror(-pid), os.fsdecode(path))
        return pid

    def dismiss(self) -> int | None:
        """Have it end its tree and exit. Return its status, or None if that takes too long."""
        with contextlib.suppress(BrokenPipeError):
            self._orders.close()
        if self._poll() is None:
            os.kill(self.pid, signal.SIGCONT)
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while self._poll() is None and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        return self._status

    def _poll(self) -> int | None:
        """Collect it if it has exited, and return its status."""
        if self._status is None:
            try:
                collected, status = os.waitpid(self.pid, os.WNOHANG)
            except ChildProcessError:
                collected, status = self.pid, 0  # the launcher was started with SIGCHLD ignored
            if collected:
                self._status = status
                self.living.discard(self.pid)
        return self._status


_standing_by: list[Guardian] = []


@contextlib.contextmanager
def standing_by() -> Iterator[None]:
    """Start the next tree's guardian now, so that its Python loads while the block prepares."""
    with contextlib.suppress(OSError), open(os.devnull, "wb") as nowhere:
        _standing_by.append(Guardian(nowhere.fileno()))
    try:
        yield
    finally:
        while _standing_by:
            _discard(_standing_by.pop())


def take(output: int) -> Guardian:
    """Return the guardian that stands by, or else a new one, whose errors go to `output`."""
    if _standing_by:
        if (early := _standing_by.pop()).is_ready():
            return early
        _discard(early)
    late = Guardian(output)
    late.is_ready()  # if it has died, `start` will say so
    return late


def _discard(unused: Guardian) -> None:
    unused.dismiss()
    unused.reports.close()
