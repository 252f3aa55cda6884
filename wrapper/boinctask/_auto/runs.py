"""When an outermost loop is surveyed, saved and resumed, and what the summary says of it."""

from __future__ import annotations

import atexit
import collections
import hashlib
import io
import os
import sys
from pathlib import Path
from time import monotonic
from typing import Any, NoReturn

from .. import _errors, _graph, _saver, _task
from .._graph import tensors, values
from .._state import GLOBAL_GENERATORS
from .._wire import AUDIT_VARIABLE, FRESH_SET_UP, PERIOD, STOP
from . import figures, iterators, modules, progress, route, surroundings
from .driver import Loop
from .rewriting import Site
from .route import Route

_LOOK_SECONDS = 0.05
# `check` needs the same safe points in each run. It gets a loop's first ones, and then one in 32.
_CHECKED_STRIDE, _CHECKED_OF_INNER_LOOP, _CHECKED_OF_OUTERMOST_LOOP = 32, 32, 1024
_WORK_PER_TRY = 49  # seconds of work for each that a survey or a failed save takes
_ALWAYS_SURVEYED, _FREE_SURVEY_SECONDS = 3, 0.5  # for each loop in the code
_LONG_SECONDS = 10  # a loop that takes this long is worth skipping in the next launch, or a note
_FIGURES, _OURS = "pyplot's figures", "(the route, the settings and the progress)"
# A file in the checkpoints' folder, once a resume has failed. From then on no array is omitted, and
# no tensor loses its graph.
_CAUTIOUS = "auto.cautious"


class Runs:
    """All the outermost loops of this launch."""

    def __init__(self) -> None:
        assert _task.grant
        self._folder = Path(_task.grant.checkpoint_dir)
        self.is_cautious = (self._folder / _CAUTIOUS).exists()
        self.rules = _graph.Rules(modules.is_apps, not self.is_cautious, iterators.reduce)
        self.is_checked = AUDIT_VARIABLE in os.environ
        self.has_found_work = False
        self._saved_keys = _saver.saved_keys()
        self._entries: collections.Counter[str] = collections.Counter()
        self._survey_seconds: dict[str, float] = collections.defaultdict(float)
        self._began = monotonic()
        atexit.register(self._explain_if_idle, os.getpid())

    def begin(self, loop: Loop) -> Run | None:
        if "boinctask._checkpoint" in sys.modules:
            self.has_found_work = True
            _task.note_once("auto_checkpoint is off, since the script has boinctask's checkpoints")
            return None
        site = loop.site
        self._entries[site.key] += 1
        # A loop that is entered again and again has a checkpoint for each time.
        key = hashlib.sha256(f"{site.key} {self._entries[site.key]}".encode()).hexdigest()[:16]
        run = Run(self, loop, key, key in self._saved_keys)
        if run.yields_to_inner_loops:
            return run
        if key in self._saved_keys:
            run.take_survey()
        elif self._can_afford_survey(site):
            started = monotonic()
            run.take_survey()
            self._survey_seconds[site.key] += monotonic() - started
        return run

    def start_over(self) -> NoReturn:
        """Drop every checkpoint, and have the launcher start the script in clean folders."""
        (self._folder / _CAUTIOUS).touch()
        for key in _saver.saved_keys():
            for path in self._folder.glob(f"{key}-*"):
                path.unlink()
        _task.board[FRESH_SET_UP] = 1
        raise SystemExit(1)

    def _can_afford_survey(self, site: Site) -> bool:
        """A small loop may be entered a million times, and only its end would show it is small."""
        allowed = _FREE_SURVEY_SECONDS + (monotonic() - self._began) / _WORK_PER_TRY
        is_early = self._entries[site.key] <= _ALWAYS_SURVEYED
        return is_early or self._survey_seconds[site.key] <= allowed

    def _explain_if_idle(self, pid: int) -> None:
        is_wanted = self.is_checked or monotonic() - self._began >= _LONG_SECONDS
        if is_wanted and not self.has_found_work and os.getpid() == pid and not _task.board[STOP]:
            _task.note_once(
                "auto_checkpoint saved nothing: the time went into no loop of the app's"
            )


class Run:
    """An outermost loop, from its beginning to its end."""

    def __init__(self, runs: Runs, loop: Loop, key: str, has_checkpoint: bool) -> None:
        self.loop = loop
        self._runs, self._key, self._has_checkpoint = runs, key, has_checkpoint
        self._depth = len(loop.driver.stack) - 1
        self._began = self._saved_at = _task.elapsed()
        self._is_main = modules.looks_like_main_loop(loop.site)
        self._bar = progress.Bar(loop, self._is_main)
        self._survey: _graph.Survey | None = None
        self._saver: _saver.Saver | None = None
        self._surroundings: surroundings.Surroundings | None = None
        self._settings: surroundings.Settings | None = None  # until a route has been followed
        self._is_abandoned = self._has_explained = False
        self._obstacle = iterators.obstacle_in(loop.iterator) if loop.iterator is not None else ""
        # If it cannot be saved, each loop inside it is a run of its own. That does not depend on
        # timing, so each launch gives those the same keys.
        self.yields_to_inner_loops = bool(self._obstacle)
        if self._obstacle:
            self._obstacle = f"what it iterates over: {self._obstacle}"
        loop.site.next_look = 0 if runs.is_checked else monotonic() + _LOOK_SECONDS

    def take_survey(self) -> None:
        try:
            present = route.along([route.stop_at(self.loop)])
            roots = {**present.named_values(), "(the global random generators)": GLOBAL_GENERATORS}
            survey = _graph.Survey(roots, self._runs.rules)
        except Exception as error:  # such as a tensor of `vmap`'s, which has no memory
            if self._has_checkpoint and _errors.is_the_hosts(error):
                raise
            self._obstacle = values.reason(error)
            return
        if survey.obstacles:
            found, reason = survey.obstacles[0]
            self._obstacle = f"{found.name}: {reason}"
        else:
            self._survey, self._surroundings = survey, surroundings.Surroundings()

    def resume(self) -> Route | None:
        """Restore the loop's checkpoint, if it has one. Return the way to its safe point."""
        if not self._has_checkpoint:
            return None
        restored: dict[str, Any] = {}
        try:
            self._has_checkpoint = self._get_saver().load(
                lambda file, format: restored.update(self._read(file))
            )
        except Exception as error:
            if isinstance(error, OSError) or _errors.is_the_hosts(error):
                raise  # a later launch still has the checkpoint
            self.start_over(error)
        if not self._has_checkpoint:
            return None
        figures.take_up(restored[_FIGURES])
        found, self._settings, seconds, self._bar.shown = restored[_OURS]
        self._began = _task.elapsed() - seconds
        self._get_saver().report(self._bar.shown)
        return found  # type: ignore[no-any-return]

    def arrive(self) -> None:
        """The script is back at its safe point."""
        assert self._settings
        self._settings.apply()

    def start_over(self, error: Exception) -> NoReturn:
        reason = values.reason(error)
        _task.note_once(f"auto_checkpoint started over at {self.loop.site.name}: {reason}")
        self._runs.start_over()

    def look(self, loop: Loop) -> None:
        """Do what is due at a safe point of this loop, or of one inside it."""
        if self._runs.is_checked:
            first = _CHECKED_OF_OUTERMOST_LOOP if loop is self.loop else _CHECKED_OF_INNER_LOOP
            if loop.done > first and loop.done % _CHECKED_STRIDE and not _task.board[STOP]:
                return
        else:
            loop.site.next_look = monotonic() + _LOOK_SECONDS
        if self._is_abandoned or loop.driver.is_jumping:
            return
        if self._obstacle and (self._is_main or self._seconds() >= _LONG_SECONDS):
            self._explain(self.loop.site, self._obstacle)
        if self.yields_to_inner_loops:
            return
        saver, loops = self._get_saver(), loop.driver.stack[self._depth :]
        if shown := self._bar.advance(loop, len(loops) == 2, self._seconds()):
            saver.report(shown)
        if self._survey and (loop is self.loop or monotonic() >= loop.site.next_try):
            stops = route.stops_to(loops)
            if not stops:
                self._explain_if_overdue(loop.site, "a new launch could not get back into it")
            elif saver.is_due() and self._save(stops):
                saver.stop_if_asked()

    def complete(self) -> None:
        """Save the loop's outcome, so that a later launch need not run any of it again."""
        is_worth_it = self._has_checkpoint or self._seconds() >= _LONG_SECONDS
        if self._survey and is_worth_it and not self._is_abandoned:
            self.loop.site.next_try = 0
            self._save([route.stop_at(self.loop)], is_finished=True)
            self._get_saver().stop_if_asked()

    def end(self) -> None:
        if self._saver and not self._is_abandoned:
            self._saver.finish()

    def abandon(self) -> None:
        self._is_abandoned = True

    def _seconds(self) -> float:
        return _task.elapsed() - self._began

    def _get_saver(self) -> _saver.Saver:
        """Most loops are over before they need one."""
        if self._saver is None:
            self._runs.has_found_work = True
            self._saver = _saver.Saver(self._key)
            if not self._has_checkpoint:
                self._saver.load(lambda file, format: None)
            if self._survey:
                self._saver.listen()
        return self._saver

    def _save(self, stops: list[route.Stop], is_finished: bool = False) -> bool:
        """Try to save. Tell whether a quit has no better safe point than this to wait for."""
        site, started = stops[-1].site, monotonic()
        if started < site.next_try and not _task.board[STOP]:
            return False
        snapshot = self._snapshot(stops, is_finished)
        if isinstance(snapshot, str):
            site.next_try = started + _WORK_PER_TRY * (monotonic() - started)
            is_lasting = len(stops) == 1 and not snapshot.endswith(tensors.AWAITS_BACKWARD)
            if is_lasting and not (is_finished and self._has_checkpoint):
                self._explain(site, snapshot)
            else:
                self._explain_if_overdue(site, snapshot)
            return is_lasting
        self._get_saver().save(snapshot.write)
        self._has_checkpoint, self._saved_at = True, _task.elapsed()
        return True

    def _snapshot(self, stops: list[route.Stop], is_finished: bool) -> _graph.Snapshot | str:
        """Prepare a save, or say what is in its way."""
        assert self._survey
        assert self._surroundings
        present = route.along(stops, is_finished)
        named = present.named_values()
        if obstacle := self._surroundings.obstacle(named):
            return obstacle
        named[_FIGURES] = figures.open_figures()
        named[_OURS] = present, self._surroundings.settings(), self._seconds(), self._bar.shown
        # Between two epochs, such a tensor is nearly always a score that nobody has detached.
        drops_graphs = len(stops) == 1 and not (is_finished or self._runs.is_cautious)
        try:
            return _graph.Snapshot(self._survey, named, drops_graphs)
        except _graph.Unsaveable as error:
            return f"{error.name}: {error.reason}"
        except Exception as error:
            if not _errors.is_the_hosts(error):
                raise
            return values.reason(error)  # the script may have room enough to go on

    def _read(self, file: io.BufferedReader) -> dict[str, Any]:
        if not self._survey:
            raise _graph.Mismatch(self._obstacle)
        restoration = _graph.Restoration(self._survey, file)
        figures.close_all()
        return restoration.carry_out()

    def _explain_if_overdue(self, site: Site, obstacle: str) -> None:
        """An inner loop's trouble matters only if the loops around it take long to come round."""
        is_overdue = _task.elapsed() - self._saved_at > _task.board[PERIOD] + _LONG_SECONDS
        if is_overdue and not self._has_explained:
            self._has_explained = True
            self._explain(site, obstacle)

    def _explain(self, site: Site, obstacle: str) -> None:
        self._runs.has_found_work = True
        _task.note_once(f"auto_checkpoint cannot save the loop at {site.name}: {obstacle}")
