"""The end of a task's stderr: a block for people, then one line for programs."""

import json
from dataclasses import asdict, dataclass, field, fields
from typing import Literal

from boincwrap.formats import records
from boincwrap.formats.job import MB

FORMAT = 1
MARKER = "boincwrap-summary: "

Outcome = Literal["success", "failure", "postponed", "quit", "aborted"]


@dataclass(frozen=True)
class Summary:
    """How one launch ended, and what the task has cost so far."""

    format: int = FORMAT
    outcome: str = "failure"
    cause: str | None = None
    blame: str | None = None
    exit_code: int = 0
    fingerprint: str | None = None
    detail: str = ""
    symptom: str = ""
    advice: str = ""
    restarts: int = 0
    postponements: int = 0
    retries: dict[str, int] = field(default_factory=dict)  # restarts and postponements, by cause
    delay_seconds: float = 0  # of a postponement
    launches: int = 0
    fraction: float = 0
    threads: int = 0
    seconds: float = 0  # of running, over all launches
    setup_seconds: float = 0
    suspended_seconds: float = 0
    cpu_seconds: float = 0
    checkpoints: int = 0
    checkpoint_seconds: float = 0
    peak_memory: int = 0
    peak_slot: int = 0
    peak_processes: int = 0
    notes: tuple[str, ...] = ()
    app: str = ""
    app_version: str = ""
    wrapper_version: str = ""
    platform: str = ""

    def line(self) -> str:
        """Write the line for programs."""
        rounded = {k: round(v, 3) if isinstance(v, float) else v for k, v in asdict(self).items()}
        return MARKER + json.dumps(rounded, separators=(",", ":"))

    def block(self, tried: list[str]) -> str:
        """Write the block for people. `tried` has a line for each kind of retry."""
        rows = [
            ("result", self._result()),
            ("cause", self.detail),
            ("then", f"{self.symptom} (a symptom)" if self.symptom else ""),
            *(("tried", line) for line in tried),
            *(("note", line) for line in self.notes),
            ("advice", self.advice),
            (
                "time",
                f"set-up {self.setup_seconds:.1f} s, run {self.seconds:.0f} s, "
                f"suspended {self.suspended_seconds:.0f} s, "
                f"{counted(self.checkpoints, 'checkpoint')} {self.checkpoint_seconds:.1f} s; "
                f"CPU {self.cpu_seconds:.0f} s",
            ),
            ("peak", f"{self._peaks()}, {counted(self.threads, 'thread')} allowed"),
        ]
        return "".join(f"{label:<8} {text}\n" for label, text in rows if text)

    def _peaks(self) -> str:
        slot = f"{size(self.peak_slot)} in the slot"
        if not self.peak_memory:  # the script did not run, or ended before the first sample
            return slot
        return f"{size(self.peak_memory)} RAM, {slot}, {counted(self.peak_processes, 'process')}"

    def _result(self) -> str:
        if self.outcome == "failure":
            return f"FAILED: {self.cause} (exit {self.exit_code}), blame: {self.blame}"
        if self.outcome == "postponed":
            why = f": {self.cause}, blame: {self.blame}" if self.cause else ""
            return f"POSTPONED for {self.delay_seconds:.0f} s{why}"
        at = "" if self.outcome == "success" else f" at {self.fraction:.0%}"
        return self.outcome.upper() + at


def last_in(stderr: str) -> Summary | None:
    """Read the newest summary line, but not later releases' keys. ValueError if it is damaged."""
    _, marker, rest = ("\n" + stderr).rpartition("\n" + MARKER)
    if not marker:
        return None
    found = json.loads(rest.partition("\n")[0])
    if not isinstance(found, dict):
        raise ValueError("the summary line is not an object")
    known = {each.name for each in fields(Summary)}
    return records.load(Summary, {key: found[key] for key in found.keys() & known})


def counted(number: int, noun: str) -> str:
    """Put a number before a noun, in the plural if need be."""
    if number == 1:
        return f"1 {noun}"
    ending = "es" if noun.endswith(("s", "ch")) else "s"
    return f"{number} {noun}{ending}"


def size(count: float) -> str:
    """Write a count of bytes in the unit that suits it."""
    if count >= 1024 * MB:
        return f"{count / (1024 * MB):.1f} GB"
    if count >= 10 * MB:
        return f"{count / MB:.0f} MB"
    if count >= MB:
        return f"{count / MB:.1f} MB"
    return f"{count / 1024:.0f} kB"
