"""The conversation with the client, on a thread of its own so that it goes on in every phase."""

import contextlib
import mmap
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from boincwrap import files, host
from boincwrap.client import channels, init_data
from boincwrap.client.channels import Channel
from boincwrap.client.init_data import InitData

_TICK_SECONDS = 0.1
_TICKS_PER_STATUS = 10
_SILENT_TICKS = 300  # ticks, not seconds, so that system sleep is not taken for a dead client
_FAREWELL_SECONDS = 2
_ALMOST_DONE = 0.999

StopReason = Literal["quit", "aborted"]


class Stop(BaseException):
    """Unwinds whatever is going on, because the task must leave."""

    def __init__(self, reason: StopReason) -> None:
        self.reason = reason


class LongSuspension(Exception):
    """Raised into work that holds a lock for which other tasks may be waiting."""


class Connection:
    """Without shared memory it works the same, and only signals can stop the task."""

    def __init__(self, slot: Path) -> None:
        self._slot = slot
        found = init_data.read(slot)
        self.standalone = found is None
        self.init = found or InitData()
        self.stop: StopReason | None = None
        self.suspended = False
        self.on_change: Callable[[], None] = lambda: None  # must be safe in a signal handler
        self.children_cpu = 0.0
        self.checkpoint_cpu = self._earlier_cpu = self.init.wu_cpu_time
        self._told_checkpoint_cpu = self.checkpoint_cpu
        self._fraction = 0.0
        self._suspended_at = self._suspended_for = 0.0
        self._sending = threading.Lock()
        self._closed = False
        self._segment = None
        if found:
            self._segment = host.open_segment(slot, found.comm_obj_name, channels.SEGMENT_BYTES)
            threading.Thread(target=self._listen, daemon=True).start()

    @property
    def cpu(self) -> float:
        return self._earlier_cpu + time.process_time() + self.children_cpu

    @property
    def suspended_seconds(self) -> float:
        return self._suspended_for + (time.monotonic() - self._suspended_at) * self.suspended

    def running_time(self) -> float:
        """A clock that stands still while the task is suspended."""
        return time.monotonic() - self.suspended_seconds

    def continue_from(self, cpu: float, checkpoint_cpu: float) -> None:
        """Our own record of earlier launches, which the client may have missed."""
        self._earlier_cpu = max(self._earlier_cpu, cpu)
        self.checkpoint_cpu = max(self.checkpoint_cpu, checkpoint_cpu)

    def report_progress(self, fraction: float) -> None:
        self._fraction = max(self._fraction, min(fraction, _ALMOST_DONE))

    def report_checkpoint(self) -> None:
        """Any change of this time is what tells the client."""
        self.checkpoint_cpu = max(self.cpu, self.checkpoint_cpu + 0.001)
        self._send_status()

    def report_done(self) -> None:
        self._fraction = 1.0

    def trickle_up(self, variety: str, body: str) -> None:
        if self._segment:
            with contextlib.suppress(OSError):
                text = f"<variety>{variety}</variety>\n{body}"
                files.write(self._slot / "trickle_up.xml", text.encode())
                Channel(self._segment, channels.TRICKLE_UP).send("<have_new_trickle_up/>")

    def request_stop(self, reason: StopReason = "quit") -> None:
        if self.stop != "aborted":
            self.stop = reason
        self._set_suspended(False)

    def pace(self, patience: float = float("inf")) -> None:
        """Wait while suspended, and raise Stop when it is time to leave."""
        while self.suspended:
            if time.monotonic() - self._suspended_at > patience:
                raise LongSuspension
            time.sleep(_TICK_SECONDS / 2)
        if self.stop:
            raise Stop(self.stop)

    def sleep(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        self.pace()
        while (left := end - time.monotonic()) > 0:
            time.sleep(min(left, _TICK_SECONDS))
            self.pace()

    def close(self) -> None:
        """Leave a last status. A checkpoint counts only if the client reads it while we live."""
        self._closed = True
        deadline = time.monotonic() + _FAREWELL_SECONDS

        def wait_until(condition: Callable[[], bool]) -> None:
            while self._segment and not condition() and time.monotonic() < deadline:
                time.sleep(0.02)

        if not self.stop or self.checkpoint_cpu != self._told_checkpoint_cpu:
            wait_until(self._send_status)
        if self.stop == "quit" and self.checkpoint_cpu != self.init.wu_cpu_time:
            wait_until(lambda: not (self._segment and Channel(self._segment, channels.STATUS).full))

    def _listen(self) -> None:
        tick = silence = 0
        while not self._closed:
            if segment := self._segment:
                self._obey(Channel(segment, channels.CONTROL).receive() or "")
                silence = 0 if self._heard(segment) else silence + 1
            if tick % _TICKS_PER_STATUS == 0:
                pid = self.init.client_pid
                if not host.process_exists(pid) if pid > 0 else silence > _SILENT_TICKS:
                    self._segment = None  # the next client's messages are not for us
                    self.request_stop()
                    return
                if not self.stop:  # from then on the channel is kept free for the last word
                    self._send_status()
            tick += 1
            time.sleep(_TICK_SECONDS)

    @staticmethod
    def _heard(segment: mmap.mmap) -> bool:
        return Channel(segment, channels.HEARTBEAT).receive() is not None

    def _obey(self, message: str) -> None:
        if not message:
            return
        if "<abort/>" in message:
            self.request_stop("aborted")
        elif "<quit/>" in message:
            self.request_stop("quit")
        elif "<suspend/>" in message or "<resume/>" in message:
            self._set_suspended("<suspend/>" in message and not self.stop)
        elif "<reread_app_info/>" in message:
            self.init = init_data.read(self._slot) or self.init

    def _set_suspended(self, suspended: bool) -> None:
        self._suspended_for, self._suspended_at = self.suspended_seconds, time.monotonic()
        self.suspended = suspended
        self.on_change()

    def _send_status(self) -> bool:
        with self._sending:
            checkpoint_cpu, segment = self.checkpoint_cpu, self._segment
            sent = segment is not None and Channel(segment, channels.STATUS).send(
                f"<current_cpu_time>{max(self.cpu, checkpoint_cpu):.6f}</current_cpu_time>\n"
                f"<checkpoint_cpu_time>{checkpoint_cpu:.6f}</checkpoint_cpu_time>\n"
                f"<fraction_done>{self._fraction:.6f}</fraction_done>\n"
            )
            if sent:
                self._told_checkpoint_cpu = checkpoint_cpu
            return sent
