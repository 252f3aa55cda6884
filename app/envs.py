"""Gymnasium environments in worker processes.

Each environment has its own seed and keeps its place in the batch, so the number of workers does
not change the result. They are state like any model: a checkpoint pickles each one whole, which
suits those written in Python. One that wraps a simulator needs that simulator's own snapshot.
"""

import multiprocessing
from multiprocessing.connection import Connection
from typing import Any

import gymnasium
import numpy as np


class Episode:
    """An environment that starts again when it ends."""

    def __init__(self, env_id: str, seed: int) -> None:
        self.env = gymnasium.make(env_id)
        self.observation, _ = self.env.reset(seed=seed)
        self.score = 0.0

    def step(self, action: int) -> tuple[Any, Any, float, bool, bool, float]:
        reached, reward, terminated, truncated, _ = self.env.step(action)
        self.observation = reached
        score = self.score = self.score + float(reward)
        if terminated or truncated:
            self.observation, self.score = self.env.reset()[0], 0.0
        return self.observation, reached, reward, terminated, terminated or truncated, score


def serve(pipe: Connection) -> None:
    episodes: list[Episode] = []
    while True:
        request, data = pipe.recv()
        if request == "step":
            pipe.send([each.step(action) for each, action in zip(episodes, data, strict=True)])
        elif request == "get":
            pipe.send(episodes)
        else:
            episodes = data
            pipe.send([each.observation for each in episodes])


class Envs:
    def __init__(self, env_id: str, count: int, seed: int, workers: int) -> None:
        self.shares = np.array_split(range(count), min(workers, count))
        self.pipes = []
        for _ in self.shares:
            ours, theirs = multiprocessing.Pipe()
            multiprocessing.Process(target=serve, args=[theirs], daemon=True).start()
            theirs.close()  # so that a dead worker is an error, not an endless wait
            self.pipes.append(ours)
        self.load_state_dict([Episode(env_id, seed * count + number) for number in range(count)])

    def step(self, actions: list[int]) -> list[Any]:
        """Arrays of: the observation reached, the reward, terminated, ended, the score so far."""
        rows = self.ask("step", actions)
        self.observations, *columns = (np.array(column) for column in zip(*rows, strict=True))
        return columns

    def state_dict(self) -> list[Episode]:
        return self.ask("get", None)

    def load_state_dict(self, episodes: list[Episode]) -> None:
        self.observations = np.array(self.ask("set", episodes))

    def ask(self, request: str, data: list[Any] | None) -> list[Any]:
        for pipe, share in zip(self.pipes, self.shares, strict=True):
            pipe.send((request, data and data[share[0] : share[-1] + 1]))
        return [answer for pipe in self.pipes for answer in pipe.recv()]
