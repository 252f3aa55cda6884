"""The client's shared memory: eight one-message channels, each a flag byte and then text."""

import mmap

CHANNEL_BYTES = 1024
SEGMENT_BYTES = 8 * CHANNEL_BYTES

CONTROL = 0
HEARTBEAT = 4
STATUS = 5
TRICKLE_UP = 6


class Channel:
    def __init__(self, segment: mmap.mmap, number: int) -> None:
        self._segment = segment
        self._flag = number * CHANNEL_BYTES

    @property
    def full(self) -> bool:
        return self._segment[self._flag] != 0

    def send(self, text: str) -> bool:
        """False if the last message has not been taken yet."""
        if self.full:
            return False
        data = text.encode()[: CHANNEL_BYTES - 2] + b"\0"
        self._segment[self._flag + 1 : self._flag + 1 + len(data)] = data
        self._segment[self._flag] = 1
        return True

    def receive(self) -> str | None:
        if not self.full:
            return None
        data = self._segment[self._flag + 1 : self._flag + CHANNEL_BYTES]
        self._segment[self._flag] = 0
        return data.partition(b"\0")[0].decode(errors="replace")
