"""A ready callback for Stable-Baselines3: `model.learn(n, callback=BoincCallback())`."""

from __future__ import annotations

import pickle
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import DummyVecEnv

from . import Checkpoint, State, alive, variables
from ._task import note_once

# Not every algorithm has all of them.
_COUNTERS = (
    "num_timesteps _n_updates _episode_num _n_calls _current_progress_remaining exploration_rate "
    "ep_info_buffer ep_success_buffer action_noise"
).split()
_POSITION = "_last_obs", "_last_original_obs", "_last_episode_starts"


class BoincCallback(BaseCallback):  # type: ignore[misc]
    """Reports progress, checkpoints and resumes one `learn`. Keywords are further state."""

    def __init__(self, **state: Any) -> None:
        super().__init__()
        self._state = state

    def _on_training_start(self) -> None:
        model = self.model
        self._first, self._total = model.num_timesteps, self.locals["total_timesteps"]
        state = {
            "parameters": State(model.get_parameters, model.set_parameters),
            "counters": variables(model, *(name for name in _COUNTERS if hasattr(model, name))),
            "exploration": model.action_space.np_random,
            **_environments(model),
        }
        if getattr(model, "log_ent_coef", None) is not None:
            state["entropy coefficient"] = model.log_ent_coef
        if (buffer := getattr(model, "replay_buffer", None)) is not None:
            state["replay buffer"] = variables(buffer, *vars(buffer).keys() - {"device", "env"})
        if (normalizer := model.get_vec_normalize_env()) is not None:
            kept = vars(normalizer).keys() & {"obs_rms", "ret_rms", "returns", "old_obs"}
            state["normalizer"] = variables(normalizer, *kept)
        self._ended_at: list[int] = []
        self._checkpoint = Checkpoint({**state, "end": self._ended_at, **self._state})
        if self._ended_at:  # another callback may have stopped it early; it must not go on now
            model.num_timesteps = self._total

    def _on_rollout_start(self) -> None:
        """Between rollouts nothing is half collected, and the last update is done."""
        self._checkpoint.step(self.model.num_timesteps - self._first, self._total - self._first)

    def _on_step(self) -> bool:
        alive()
        return True

    def _on_training_end(self) -> None:
        self._ended_at[:] = self._ended_at or [self.model.num_timesteps]
        self.model.num_timesteps = self._ended_at[0]
        self._checkpoint.step(1, 1)


def _environments(model: Any) -> dict[str, State]:
    inner = model.env.unwrapped
    try:
        if isinstance(inner, DummyVecEnv) and pickle.dumps(inner.envs):
            return {"environments": variables(inner, "envs"), "last": variables(model, *_POSITION)}
    except (pickle.PicklingError, TypeError, AttributeError):
        pass
    note_once("the environments cannot be saved, so a resumed task starts new episodes")
    return {}
