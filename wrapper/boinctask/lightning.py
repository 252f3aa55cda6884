"""A ready callback for PyTorch Lightning: `Trainer(callbacks=[BoincCallback()])`."""

from __future__ import annotations

import sys
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from . import Checkpoint, State, alive, variables

# The two packages do not accept each other's callbacks, so follow the one that the script uses.
_PACKAGE = "pytorch_lightning"
if "lightning" in sys.modules or (_PACKAGE not in sys.modules and find_spec("lightning")):
    _PACKAGE = "lightning.pytorch"
Callback: Any = import_module(_PACKAGE).Callback


class BoincCallback(Callback):  # type: ignore[misc]
    """Reports progress, checkpoints and resumes one `Trainer.fit`. Keywords are further state."""

    def __init__(self, **state: Any) -> None:
        self._state = state

    def on_fit_start(self, trainer: Any, module: Any) -> None:
        self._checkpoint = Checkpoint(
            {
                "module": module,
                "optimizers": list(trainer.optimizers),
                "schedulers": [each.scheduler for each in trainer.lr_scheduler_configs],
                "precision": _if_any(trainer.precision_plugin),
                "callbacks": [_if_any(each) for each in trainer.callbacks],
                "datamodule": _if_any(trainer.datamodule) if trainer.datamodule else [],
                "loop": trainer.fit_loop,
                "stopping": variables(trainer, "should_stop"),
                **self._state,
            }
        )
        self._last_step = trainer.global_step

    def on_train_start(self, trainer: Any, module: Any) -> None:
        self._checkpoint._listen()  # again: Lightning's own SIGTERM handler would exit unsaved
        # global_step counts every optimizer's steps. With no known end, progress stays at 0.
        total = trainer.estimated_stepping_batches
        if total != trainer.max_steps:
            total *= max(len(trainer.optimizers), 1)
        self._total = total if total > 0 else float("inf")

    def on_train_batch_end(self, trainer: Any, *_: Any, **__: Any) -> None:
        # Only just after an optimizer's step, since accumulated gradients are not state. From an
        # epoch's last batch Lightning resumes with wrong counts, and skips the epoch's end.
        if trainer.global_step > self._last_step and not trainer.is_last_batch:
            self._safe_point(trainer)
        alive()

    def on_train_epoch_start(self, trainer: Any, module: Any) -> None:
        if trainer.global_step > self._last_step:
            # As Lightning is about to: with the last epoch's count, a resume would skip this one.
            trainer.fit_loop.epoch_loop.batch_progress.reset_on_run()
            # A resume from here leaves this count one short, and the next would pass for a start.
            epochs = trainer.fit_loop.epoch_progress.current
            epochs.ready = epochs.started + 1
            self._safe_point(trainer)

    def _safe_point(self, trainer: Any) -> None:
        self._last_step = trainer.global_step
        if trainer.global_step < self._total:
            self._checkpoint.step(trainer.global_step, self._total)

    def on_validation_batch_end(self, *_: Any, **__: Any) -> None:
        alive()

    def on_train_end(self, trainer: Any, module: Any) -> None:
        self._checkpoint.step(1, 1)


def _if_any(owner: Any) -> State:
    """Lightning's hooks expect no call to load_state_dict with an empty state."""
    return State(owner.state_dict, lambda saved: saved and owner.load_state_dict(saved))
