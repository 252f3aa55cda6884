"""The pipe on which an attempt hears from its processes."""

import collections
import contextlib
import os
import queue
import threading
import time

from boinctask import _wire
from boincwrap.host import host

_MOST_WAITING = 10_000  # beyond that, a flood waits in the pipe and not in our memory
_DRAIN_SECONDS = 5  # only a process that is stuck in a driver keeps the pipe open for longer


class Inbox:
    def __init__(self) -> None:
        self._waiting: queue.SimpleQueue[_wire.Event | None] = queue.SimpleQueue()
        self._metrics: collections.deque[_wire.Measured] = collections.deque()
        self._posting = threading.Lock()
        self._is_closed = False
        self._is_limited = True
        reader, self._writer = os.pipe()
        self.address = host.pipe_address(self._writer)
        self._listener = threading.Thread(target=self._listen, args=[reader], daemon=True)
        self._listener.start()

    def post(self, event: _wire.Event) -> None:
        """Add an event from another thread. It goes through the pipe, behind all sent before it."""
        with self._posting, contextlib.suppress(OSError):
            if not self._is_closed:
                os.write(self._writer, b"".join(_wire.encode(event, "launcher")))

    def wake(self) -> None:
        """Make `receive` return. This is safe in a signal handler."""
        self._waiting.put(None)

    def receive(self, timeout: float) -> _wire.Event | None:
        """Return an event, or wait that long for one. A script's metrics do not end the wait."""
        if self._metrics and self._waiting.empty():
            return self._metrics.popleft()
        try:
            return self._waiting.get(timeout=max(timeout, 0))
        except queue.Empty:
            return None

    def lift_limit(self) -> None:
        """Take in whatever comes, so that no writer blocks while the tree is being ended."""
        self._is_limited = False

    def close(self) -> list[_wire.Event]:
        """Return the events that are left. Call it once the tree has ended."""
        self.lift_limit()
        with self._posting:
            if not self._is_closed:
                self._is_closed = True
                os.close(self._writer)
                self._listener.join(_DRAIN_SECONDS)
        left = [self._waiting.get() for _ in range(self._waiting.qsize())]
        return [event for event in (*self._metrics, *left) if event is not None]

    def _listen(self, reader: int) -> None:
        decoder = _wire.Decoder()
        while data := os.read(reader, 1 << 16):
            for event in decoder.feed(data):
                if isinstance(event, _wire.Measured):
                    self._metrics.append(event)
                else:
                    self._waiting.put(event)
            while self._is_limited and self._waiting.qsize() + len(self._metrics) > _MOST_WAITING:
                time.sleep(0.01)
        os.close(reader)
