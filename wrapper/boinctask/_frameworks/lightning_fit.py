"""Saves and resumes one `Trainer.fit`.

Lightning's own way to resume repeats some hooks and skips others, so it is not used. We save just
before a batch is fetched, when every hook, validation and scheduler of the batch before is done.
A new launch starts as usual, up to its first epoch. There we restore, and go to that same point.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from .._checkpoint import Checkpoint
from .._graph import Part
from .._state import State, variables
from .._task import note_once
from . import chance, hooks, lightning_logs
from .attributes import label
from .feedback import Feedback
from .replay import Replay, parts

_CLOCKS = ("_last_time_checked", "_start_time", "_end_time", "_offset")  # of this process alone


class Fit:
    """Create it in `on_train_start`. `callbacks` are those whose attributes are state."""

    def __init__(self, trainer: Any, callbacks: list[Any], state: Mapping[str, Any]) -> None:
        self._trainer, self._callbacks, self._further_state = trainer, callbacks, state
        self._epochs = trainer.fit_loop
        self._batches = trainer.fit_loop.epoch_loop
        self._replay = Replay(lambda: self._loaders)
        self._loader_states: list[Any] = []
        self._before_reload: chance.Snapshot = {}
        self._has_new_iterator = False  # a fit's first epoch uses one from before any hook
        self._skipped = 0  # batches of this epoch that the script's own `ckpt_path` had done
        self._has_trained = False  # in this launch
        self._has_feedback: bool | None = None  # known after the first batch
        self._undo = contextlib.ExitStack()
        hooks.replace_once(self._epochs, "on_advance_start", self._start)

    @property
    def _loaders(self) -> list[Any]:
        return list(self._epochs._combined_loader.flattened)

    @property
    def _stateful_loaders(self) -> list[Any]:
        return [each for each in self._loaders if hasattr(each, "load_state_dict")]

    @property
    def _validation_loaders(self) -> list[Any]:
        return list(getattr(self._batches.val_loop._combined_loader, "flattened", ()))

    def _start(self) -> None:
        """Stand in for the start of this launch's first epoch."""
        self._first_epoch = self._trainer.current_epoch
        self._checkpoint = Checkpoint(self._state())
        for owner, name, wrapper in (
            (self._epochs, "setup_data", self._load_data),
            (self._batches, "on_run_start", self._begin_epoch),
            (self._batches, "advance", self._train_batch),
            (self._epochs, "on_run_end", self._end),
            (self._epochs, "teardown", self._tear_down),
        ):
            self._undo.callback(hooks.wrap(owner, name, wrapper))
        if self._checkpoint.resumed:
            self._resume()
        else:
            self._epochs.on_advance_start()

    def _load_data(self, original: Callable[[], None]) -> None:
        if self._epochs._should_reload_train_dl:
            self._before_reload = chance.take()
        original()

    def _begin_epoch(self, original: Callable[[Any], None], fetcher: Any) -> None:
        self._replay.begin()
        if self._has_feedback and self._has_trained:
            self._checkpoint._pass(self._progress())
        earlier = self._epochs._combined_loader._iterator
        original(fetcher)
        self._has_new_iterator = self._epochs._combined_loader._iterator is not earlier
        self._skipped = self._batches.batch_progress.current.ready
        fetcher.iterator = self._replay.follow(self._epochs._combined_loader)

    def _train_batch(self, original: Callable[[Any], None], fetcher: Any) -> None:
        if self._has_trained and not self._has_feedback:
            self._checkpoint._pass(self._progress())
        self._has_trained = True
        if self._has_feedback is not None:
            original(fetcher)
            return
        feedback = Feedback(self._trainer.lightning_module, self._loaders)
        original(fetcher)
        self._has_feedback = feedback.exists()
        if self._has_feedback:
            note_once("training changes what the loader yields, so it saves only between epochs")

    def _end(self, original: Callable[[], None]) -> None:
        """Save before the `on_train_end` hooks, since a later launch runs them again."""
        self._checkpoint._pass(1.0)
        original()

    def _tear_down(self, original: Callable[[], None]) -> None:
        self._undo.close()
        self._checkpoint._finish()  # also after an exception, which the script may catch
        original()

    def _progress(self) -> float:
        """With no known end it stays at 0. It reaches 1 only when the fit is over."""
        trainer = self._trainer
        by_steps = trainer.global_step / trainer.max_steps if trainer.max_steps > 0 else 0
        in_epoch = self._batches.batch_progress.current.ready / trainer.num_training_batches
        epochs = trainer.current_epoch - self._first_epoch + in_epoch
        by_epochs = epochs / (trainer.max_epochs - self._first_epoch)
        return float(min(max(by_steps, by_epochs, 0), 0.999))

    def _state(self) -> dict[str, Any]:
        trainer = self._trainer
        return {
            "module": trainer.lightning_module,
            "optimizers": list(trainer.optimizers),
            "schedulers": [each.scheduler for each in trainer.lr_scheduler_configs],
            "precision": _if_any(trainer.precision_plugin),
            "callbacks": [_if_any(each) for each in trainer.callbacks],
            "datamodule": _if_any(trainer.datamodule) if trainer.datamodule else [],
            "loop": State(self._get_counters, self._set_counters),
            "stopping": variables(trainer, "should_stop"),
            **{label(n, each): Part(each, _CLOCKS) for n, each in enumerate(self._callbacks)},
            "(the settings)": [  # which callbacks change on the way
                variables(trainer, "accumulate_grad_batches", "val_check_batch"),
                variables(trainer.strategy, "lr_scheduler_configs"),
                variables(self._epochs, "max_epochs", "max_batches", "_skip_backward"),
            ],
            "(the data)": [
                self._replay,
                variables(self._epochs, "_last_train_dl_reload_epoch"),
                variables(self, "_before_reload", "_has_new_iterator", "_skipped", "_has_feedback"),
                State(self._get_validation_data, self._set_validation_data),
            ],
            "(the logs)": lightning_logs.state(trainer),
            **self._further_state,
        }

    def _get_counters(self) -> dict[str, Any]:
        counters: dict[str, Any] = self._epochs.state_dict()
        if "combined_loader" not in counters["state_dict"]:  # as in older releases of Lightning
            states = [each.state_dict() for each in self._stateful_loaders]
            counters["state_dict"]["combined_loader"] = states
        return counters

    def _set_counters(self, saved: dict[str, Any]) -> None:
        self._epochs.load_state_dict(saved)
        self._loader_states = saved["state_dict"].get("combined_loader", [])
        for loop in _loops(self._epochs):
            loop._restarting = loop._loaded_from_state_dict = loop._resuming_from_checkpoint = False
            loop._restart_stage = "none"

    def _get_validation_data(self) -> tuple[chance.Snapshot, list[bool]]:
        loaders = self._validation_loaders
        have_workers = [getattr(each, "_iterator", None) is not None for each in loaders]
        return chance.take(parts(loaders)), have_workers

    def _set_validation_data(self, saved: tuple[chance.Snapshot, list[bool]]) -> None:
        snapshot, had_workers = saved
        if had_workers and not self._validation_loaders:
            self._trainer.validating = True
            self._batches.val_loop.setup_data()
            self._trainer.training = True
        for loader, had in zip(self._validation_loaders, had_workers):
            if had:  # persistent workers draw their seed only when they start
                iter(loader)
        chance.put_back(snapshot, parts(self._validation_loaders))

    def _resume(self) -> None:
        trainer = self._trainer
        trainer.lightning_module._metric_attributes = None  # a cache of addresses
        if self._epochs.done:
            raise StopIteration  # which is how Lightning leaves its loop
        if not self._replay.is_restored:
            self._resume_format_1()
            return
        if self._before_reload:
            self._reload_data()
        self._skip_to_batch(self._start_stream if self._has_feedback else self._replay_epoch)

    def _skip_to_batch(self, restore_data: Callable[[Any], None]) -> None:
        """Leave out the start of the epoch, which an earlier launch has done."""
        if bar := self._trainer.progress_bar_callback:
            bar.on_train_epoch_start(self._trainer, self._trainer.lightning_module)
        hooks.replace_once(self._batches, "reset", lambda: None)
        hooks.replace_once(self._batches, "on_run_start", restore_data)

    def _start_stream(self, fetcher: Any) -> None:
        with self._replay.restarting():
            pass  # it was saved before the epoch's first batch was made
        self._batches.on_run_start(fetcher)

    def _replay_epoch(self, fetcher: Any) -> None:
        with self._replay.restarting():
            if len(self._loader_states) == len(self._loaders):
                self._go_on_from_states(fetcher)
                return
            if self._has_new_iterator:
                iter(fetcher)
            fetcher.fetched += self._skipped
            fetcher.iterator = self._replay.follow(self._epochs._combined_loader)
            source = getattr(fetcher, "iterator_wrapper", fetcher)
            self._replay.catch_up(source.__next__)
            self._load_loader_states()

    def _go_on_from_states(self, fetcher: Any) -> None:
        self._load_loader_states()
        iter(fetcher)
        fetcher.fetched += self._batches.batch_progress.current.ready
        fetcher.iterator = self._replay.follow(self._epochs._combined_loader)

    def _load_loader_states(self) -> None:
        for loader, saved in zip(self._stateful_loaders, self._loader_states):
            loader.load_state_dict(saved)

    def _reload_data(self) -> None:
        """Have the loaders made again as `reload_dataloaders_every_n_epochs` last made them."""
        count = self._epochs.epoch_progress.current
        now, count.processed = count.processed, self._epochs._last_train_dl_reload_epoch
        self._epochs._combined_loader = None
        chance.put_back(self._before_reload)
        type(self._epochs).setup_data(self._epochs)
        count.processed = now

    def _resume_format_1(self) -> None:
        """Format 1 was saved in `on_train_batch_end` or in `on_train_epoch_start`."""
        epochs = self._epochs.epoch_progress
        if epochs.current.started > epochs.current.processed:
            self._skip_to_batch(self._finish_batch)
        else:
            epochs.current.ready, epochs.total.ready = epochs.current.started, epochs.total.started
            self._load_loader_states()
            self._epochs.on_advance_start()

    def _finish_batch(self, fetcher: Any) -> None:
        if not self._loader_states:
            note_once("a checkpoint of an earlier release does not hold the loader's order")
        self._replay.begin()
        self._go_on_from_states(fetcher)
        self._batches.batch_progress.increment_completed()
        self._batches.on_advance_end(fetcher)


def _loops(loop: Any) -> Iterator[Any]:
    yield loop
    for inner in vars(loop).values():
        if hasattr(inner, "_restarting"):
            yield from _loops(inner)


def _if_any(owner: Any) -> State:
    """Lightning's hooks expect no call to load_state_dict with an empty state."""
    return State(owner.state_dict, lambda saved: saved and owner.load_state_dict(saved))
