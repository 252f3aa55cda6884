"""The work unit's settings, from config.json."""

import json
import math
from dataclasses import dataclass, fields
from pathlib import Path

from boinctask import BadInput


@dataclass(frozen=True)
class Config:
    env_id: str = "CartPole-v1"
    seed: int = 1
    total_steps: int = 500_000
    num_envs: int = 16
    rollout_steps: int = 64  # in each environment, between two updates
    epochs: int = 8
    minibatches: int = 4
    learning_rate: float = 1e-3
    gamma: float = 0.98
    gae_lambda: float = 0.8
    clip: float = 0.2
    entropy_weight: float = 0.0
    value_weight: float = 0.5
    max_grad_norm: float = 0.5

    @property
    def batch_size(self) -> int:
        return self.num_envs * self.rollout_steps


MAY_BE_ZERO = ("seed", "entropy_weight", "gae_lambda")
UPPER_BOUNDS = {"gamma": 1, "gae_lambda": 1, "seed": 2**32}


def read_config(path: Path) -> Config:
    try:
        given = json.loads(path.read_bytes())
    except ValueError as error:
        raise BadInput(f"{path} is not JSON: {error}") from None
    if not isinstance(given, dict):
        raise BadInput(f"{path} must hold an object")
    kinds = {field.name: type(field.default) for field in fields(Config)}
    for key, value in given.items():
        if key not in kinds:
            raise BadInput(f"{path}: {key} is not one of {', '.join(kinds)}")
        if type(value) is not kinds[key] and (type(value), kinds[key]) != (int, float):
            raise BadInput(f"{path}: {key} must be of type {kinds[key].__name__}, not {value!r}")
        if not isinstance(value, str) and not in_range(key, value):
            raise BadInput(f"{path}: {key} is out of range: {value}")
    config = Config(**given)
    if config.total_steps < config.batch_size:
        raise BadInput(f"{path}: total_steps must be at least one batch, {config.batch_size}")
    if config.batch_size < 2 * config.minibatches:
        raise BadInput(f"{path}: minibatches must be at most half of a batch, {config.batch_size}")
    return config


def in_range(key: str, value: float) -> bool:
    above_floor = value >= 0 if key in MAY_BE_ZERO else value > 0
    return above_floor and value <= UPPER_BOUNDS.get(key, math.inf) and value != math.inf
