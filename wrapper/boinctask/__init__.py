"""Progress, checkpoints and exact resume for a script that runs under boincwrap.

    for step in boinctask.steps(10_000, model=model, optimizer=optimizer):
        train_one_step()

Needs only the standard library. Outside a task nothing is saved and `steps` is `range`.
"""

from ._batches import Batches
from ._checkpoint import Checkpoint, steps
from ._errors import BadInput, Postpone
from ._state import State, variables
from ._task import alive, app_path, device, elapsed, progress, threads

__all__ = [
    "BadInput",
    "Batches",
    "Checkpoint",
    "Postpone",
    "State",
    "alive",
    "app_path",
    "device",
    "elapsed",
    "progress",
    "steps",
    "threads",
    "variables",
]
