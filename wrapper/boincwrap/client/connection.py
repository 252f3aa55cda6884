"""The conversation with the client, on a thread of its own so that it goes on in every phase.

That thread alone touches the shared memory. What it hears goes into a `Control`, and what the task
has to say comes to it as a `Status`.
"""

import contextlib
import mmap
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from boincwrap import files
from boincwrap.client import channels, init_data
from boincwrap.client.channels import Channel
from boincwrap.client.control import Control
from boincwrap.client.init_data import InitData
from boincwrap.clock import Clock
from boincwrap.host import host

_TICK_SECONDS = 0.1
_TICKS_PER_STATUS = 10
_SILENT_TICKS = 300  # ticks, not seconds, so that system sleep is not taken for a dead client
_FAREWELL_SECONDS = 2
_FAREWELL_POLL_SECONDS = 0.02


class Status(NamedTuple):
    """What the client is told. Its times are totals over all launches."""

    cpu: float  # without this process's own, which is added as the status is sent
    checkpoint_cpu: float  # any change of it is what tells the client of a checkpoint
    fraction: float = 0
    memory: int = 0  # in bytes. Unless it is 0, the client takes it for the working set


class Connection:
    """The launcher's link to the client. With no client, only signals can stop the task."""

    def __init__(self, slot: Path, clock: Clock) -> None:
        self.init_fault = ""  # why `init` holds only defaults, although there is a client
        found = None
        try:
            found = init_data.read(slot, is_expected=_has_segment(slot))
        except init_data.Incomplete as error:
            self.init_fault = str(error)
        self.standalone = found is None and not self.init_fault
        self.init = found or InitData()
        self.control = Control(clock, self.init.checkpoint_period)
        self._slot = slot
        self._status = self._sent = Status(self.init.wu_cpu_time, self.init.wu_cpu_time)
        self._has_report = False
        self._trickle_up: str | None = None
        self._is_closing = False
        self._thread: threading.Thread | None = None

    def open(self) -> None:
        """Start the thread, unless it has been started. Raise RuntimeError at the process limit."""
        if self._thread is None and not self.standalone:
            thread = threading.Thread(target=self._run, daemon=True)
            thread.start()
            self._thread = thread

    def report(self, status: Status) -> None:
        """Set the status that the client is told from now on."""
        self._status = status
        self._has_report = True

    def trickle_up(self, variety: str, body: str) -> None:
        """Have a message sent to the project's server."""
        self._trickle_up = f"<variety>{variety}</variety>\n{body}"

    def close(self) -> None:
        """Leave the client a last status, and end the thread."""
        self._is_closing = True
        if self._thread:
            self._thread.join(2 * _FAREWELL_SECONDS)

    def _run(self) -> None:
        try:
            segment = host.open_segment(self._slot, self.init.comm_obj_name, channels.SEGMENT_BYTES)
            if self._converse(segment) and segment:
                self._say_farewell(segment)
        except BaseException as error:
            self.control.lose_connection(error)

    def _converse(self, segment: mmap.mmap | None) -> bool:
        """Listen and report until we close. Return False if the client has gone before that."""
        tick = silent_ticks = 0
        time_of_day = time.time()
        orders = Channel(segment, channels.CONTROL) if segment else None
        while not self._is_closing:
            is_status_tick = tick % _TICKS_PER_STATUS == 0
            if orders and (message := orders.receive()):
                self._obey(message)
            if segment and is_status_tick:
                heartbeat = Channel(segment, channels.HEARTBEAT).receive()
                silent_ticks = silent_ticks + _TICKS_PER_STATUS if heartbeat is None else 0
            if is_status_tick and self._client_has_gone(silent_ticks):
                self.control.request_stop()
                return False  # the next client's messages are not for us
            if segment and (is_status_tick or self._checkpoint_is_news()):
                self._send_trickle_up(segment)
                # After a stop, the channel is kept free for the news of a last checkpoint.
                if self._checkpoint_is_news() or not self.control.stop:
                    self._send_status(segment)
            tick += 1
            # In a Python built for an old glibc, a wait on a lock, an event or a queue ends at a
            # time of day, so setting the clock back prolongs it. A sleep is not affected.
            self.control.clock.sleep(_TICK_SECONDS)
            time_before, time_of_day = time_of_day, time.time()
            if time_of_day < time_before:
                self.control.wake()
        return True

    def _client_has_gone(self, silent_ticks: int) -> bool:
        """Tell whether the client is dead. As in libboinc, heartbeats count only with no pid."""
        if self.init.client_pid > 0:
            return not host.process_exists(self.init.client_pid)
        return silent_ticks > _SILENT_TICKS

    def _obey(self, message: str) -> None:
        if "<abort/>" in message:
            self.control.request_stop("aborted")
        elif "<quit/>" in message:
            self.control.request_stop("quit")
        elif "<suspend/>" in message:
            self.control.set_suspended(True)
        elif "<resume/>" in message:
            self.control.set_suspended(False)
        elif "<reread_app_info/>" in message:
            with contextlib.suppress(init_data.Incomplete):
                if found := init_data.read(self._slot):
                    self.control.checkpoint_period = found.checkpoint_period

    def _say_farewell(self, segment: mmap.mmap) -> None:
        """Send the last status. A checkpoint counts only if the client reads it while we live."""
        deadline = time.monotonic() + _FAREWELL_SECONDS

        def wait_until(condition: Callable[[], bool]) -> None:
            while not condition() and time.monotonic() < deadline:
                time.sleep(_FAREWELL_POLL_SECONDS)

        self._send_trickle_up(segment)  # the client looks for one when we have exited, too
        if self._checkpoint_is_news() or not self.control.stop:
            wait_until(lambda: self._send_status(segment))
        if self.control.stop == "quit" and self._status.checkpoint_cpu != self.init.wu_cpu_time:
            wait_until(lambda: not Channel(segment, channels.STATUS).full)

    def _checkpoint_is_news(self) -> bool:
        return self._status.checkpoint_cpu != self._sent.checkpoint_cpu

    def _send_status(self, segment: mmap.mmap) -> bool:
        """Send the status. Return False if the client has not yet taken the one before."""
        if not self._has_report:
            # Until the task has read its records, we do not know its CPU times. A guess could
            # make the total fall, or count as a checkpoint.
            return True
        status = self._status
        cpu = max(status.cpu + time.process_time(), status.checkpoint_cpu)
        was_sent = Channel(segment, channels.STATUS).send(
            f"<current_cpu_time>{cpu:.6f}</current_cpu_time>\n"
            f"<checkpoint_cpu_time>{status.checkpoint_cpu:.6f}</checkpoint_cpu_time>\n"
            f"<fraction_done>{status.fraction:.6f}</fraction_done>\n"
            f"<wss>{status.memory}</wss>\n"
        )
        if was_sent:
            self._sent = status
        return was_sent

    def _send_trickle_up(self, segment: mmap.mmap) -> None:
        if (text := self._trickle_up) is None:
            return
        self._trickle_up = None
        with contextlib.suppress(OSError):
            files.write(self._slot / "trickle_up.xml", text.encode())
            Channel(segment, channels.TRICKLE_UP).send("<have_new_trickle_up/>")


def _has_segment(slot: Path) -> bool:
    """Tell whether a client has left its shared memory in the slot, where the OS shows that."""
    segment = host.open_segment(slot, "", channels.SEGMENT_BYTES)
    if segment is None:
        return False
    segment.close()
    return True
