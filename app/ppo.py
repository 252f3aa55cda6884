"""Proximal policy optimisation (Schulman et al., 2017), for discrete actions."""

from typing import NamedTuple

import torch
from config import Config
from envs import Envs
from torch import Tensor, nn
from torch.distributions import Categorical


class Batch(NamedTuple):
    observations: Tensor
    actions: Tensor
    log_probs: Tensor
    advantages: Tensor
    returns: Tensor


def make_agent(observation_size: int, action_count: int) -> nn.ModuleDict:
    actor = network(observation_size, action_count, last_gain=0.01)
    return nn.ModuleDict({"actor": actor, "critic": network(observation_size, 1, last_gain=1)})


def network(inputs: int, outputs: int, last_gain: float) -> nn.Sequential:
    layers = [nn.Linear(inputs, 64), nn.Linear(64, 64), nn.Linear(64, outputs)]
    for layer, gain in zip(layers, [2**0.5, 2**0.5, last_gain], strict=True):
        nn.init.orthogonal_(layer.weight, gain)
        nn.init.zeros_(layer.bias)
    return nn.Sequential(layers[0], nn.Tanh(), layers[1], nn.Tanh(), layers[2])


def collect(agent: nn.ModuleDict, envs: Envs, config: Config) -> tuple[Batch, list[float]]:
    """Act for a while. Returns the experience, and the scores of the episodes that ended."""
    device = next(agent.parameters()).device
    steps, scores = [], []
    with torch.no_grad():
        for _ in range(config.rollout_steps):
            seen = torch.as_tensor(envs.observations, dtype=torch.float32, device=device)
            policy = Categorical(logits=agent.actor(seen))
            action = policy.sample()
            reached, reward, terminated, ended, score = envs.step(action.tolist())
            scores += score[ended].tolist()
            outcome = [
                torch.as_tensor(array, dtype=torch.float32, device=device)
                for array in (reached, reward, terminated, ended)
            ]
            steps.append((seen, action, policy.log_prob(action), *outcome))
        seen, action, log_prob, reached, reward, terminated, ended = map(
            torch.stack, zip(*steps, strict=True)
        )
        value = agent.critic(seen).squeeze(-1)
        # An episode that was only cut off by its time limit still had a future.
        future = agent.critic(reached).squeeze(-1) * (1 - terminated)
        advantage = reward + config.gamma * future - value
        for t in reversed(range(config.rollout_steps - 1)):
            advantage[t] += config.gamma * config.gae_lambda * (1 - ended[t]) * advantage[t + 1]
    columns = seen, action, log_prob, advantage, advantage + value
    return Batch(*(column.flatten(0, 1) for column in columns)), scores


def learn(
    agent: nn.ModuleDict, optimizer: torch.optim.Optimizer, batch: Batch, config: Config
) -> None:
    for _ in range(config.epochs):
        for indices in torch.randperm(config.batch_size).tensor_split(config.minibatches):
            optimizer.zero_grad()
            loss(agent, Batch(*(column[indices] for column in batch)), config).backward()
            nn.utils.clip_grad_norm_(agent.parameters(), config.max_grad_norm)
            optimizer.step()


def loss(agent: nn.ModuleDict, batch: Batch, config: Config) -> Tensor:
    policy = Categorical(logits=agent.actor(batch.observations))
    ratio = (policy.log_prob(batch.actions) - batch.log_probs).exp()
    advantages = (batch.advantages - batch.advantages.mean()) / (batch.advantages.std() + 1e-8)
    clipped = ratio.clamp(1 - config.clip, 1 + config.clip)
    gain = torch.min(ratio * advantages, clipped * advantages).mean()
    error = (agent.critic(batch.observations).squeeze(-1) - batch.returns).square().mean()
    return config.value_weight * error - gain - config.entropy_weight * policy.entropy().mean()
