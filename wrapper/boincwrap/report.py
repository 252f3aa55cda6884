"""What the launcher writes to stderr: each failed attempt's evidence, and the summary last."""

import contextlib
import os
import sys
from dataclasses import replace
from pathlib import Path

import boincwrap
from boincwrap import host
from boincwrap.client import stderr
from boincwrap.client.init_data import InitData
from boincwrap.diagnose.causes import Diagnosis
from boincwrap.diagnose.privacy import Scrubber
from boincwrap.diagnose.summary import Outcome, Summary
from boincwrap.task import Task

# With the summary these fit, whole, into what stderr may hold.
_OUTPUT_BYTES, _STACK_BYTES, _TRACEBACK_BYTES = 5000, 9000, 5000
_LINE_BYTES = 700


class Reporter:
    def __init__(self, slot: Path, init: InitData) -> None:
        self._slot = slot
        self._init = init
        self._unwritten = ""
        self.task: Task | None = None  # None until the job has been read

    def attempt(self, diagnosis: Diagnosis, stacks: str) -> None:
        self.output(_OUTPUT_BYTES)
        self._section("stacks", self._clean(stacks)[:_STACK_BYTES])
        self._section("traceback", self._clean(diagnosis.traceback)[-_TRACEBACK_BYTES:])
        self.flush()

    def output(self, most: int) -> None:
        if self.task:
            # The bar keeps the script from passing off a line of its own as our summary.
            lines = self._clean(self.task.last_output).splitlines()
            text = "".join(f"| {line[:_LINE_BYTES]}\n" for line in lines)
            self._section(
                "end of the script's output",
                text[-most:].partition("\n")[2] if len(text) > most else text,
            )
            self.task.last_output = ""

    def summary(
        self, outcome: Outcome, exit_code: int, diagnosis: Diagnosis | None = None, delay: float = 0
    ) -> None:
        summary = Summary(
            outcome=outcome,
            exit_code=exit_code,
            delay_seconds=delay,
            wrapper_version=boincwrap.__version__,
            platform=sys.platform,
        )
        if diagnosis:
            summary = replace(
                summary,
                cause=diagnosis.cause.name,
                blame=diagnosis.blame,
                fingerprint=diagnosis.fingerprint,
                detail=self.line(diagnosis.detail),
                symptom=self.line(diagnosis.symptom),
                advice=diagnosis.advice,
            )
        tried = []
        if self.task:
            summary = self._with_accounts(summary, self.task)
            history = self.task.state.history
            tried = [self.line(line) for line in history.describe(outcome != "success")]
        self._unwritten += f"{summary.block(tried)}{summary.line()}\n"
        self.flush()

    def flush(self) -> None:
        """What finds no room on the disk waits for the next try."""
        self._unwritten = self._unwritten[-stderr.MAX_BYTES :]
        with contextlib.suppress(OSError):
            if self._unwritten:
                stderr.append(self._slot, self._unwritten)
                self._unwritten = ""

    def line(self, text: str) -> str:
        return " ".join(self._clean(text).split())[:_LINE_BYTES]

    def _with_accounts(self, summary: Summary, task: Task) -> Summary:
        state, history = task.state, task.state.history
        same_names = (
            "launches seconds setup_seconds suspended_seconds checkpoints checkpoint_seconds "
            "peak_memory peak_slot peak_processes"
        ).split()
        return replace(
            summary,
            **{name: getattr(state, name) for name in same_names},
            restarts=sum(history.restarts.values()),
            postponements=sum(history.postponements.values()),
            retries={cause: history.retries(cause) for cause in history.first_details},
            fraction=1.0 if summary.outcome == "success" else task.fraction,
            threads=task.threads,
            cpu_seconds=state.cpu,
            notes=tuple(self.line(note)[:300] for note in state.notes),
            app=task.job.name,
            app_version=task.job.version,
        )

    def _section(self, title: str, text: str) -> None:
        if text.strip():
            self._unwritten += f"--- {title}\n{text.rstrip()}\n"

    def _clean(self, text: str) -> str:
        if not text:
            return ""
        init, task = self._init, self.task
        places = {
            init.boinc_dir: "<boinc>",
            init.project_dir: "<project>",
            str(self._slot): "<slot>",
        }
        if task and task.job.python:
            places[str(task.provider.folder(task.job.python.environment))] = "<env>"
            places[str(task.provider.folder(task.job.python.code) / "app")] = "<app>"
        names = [os.environ.get(name, "") for name in ("USER", "LOGNAME", "USERNAME")]
        return stderr.sanitize(Scrubber(places, [*init.private, *names, *host.own_names()])(text))
