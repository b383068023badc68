"""What every classic algorithm has: a policy, environments, and one round of learning."""

from functools import lru_cache
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from agentrl.classic.arena import Arena
from agentrl.classic.codec import Codec
from agentrl.classic.environments import Task
from agentrl.classic.networks import Network, Optimizer
from agentrl.classic.policies import make_policy
from agentrl.classic.state import Stateful

Metrics = dict[str, float]


class Learner(Stateful):
    saved: ClassVar[tuple[str, ...]] = ("policy", "arena", "random", "optimizers")
    exact = False
    """Whether more rounds could change nothing."""

    def __init__(self, task: Task, settings: Any, seed: int) -> None:
        self.task, self.settings = task, settings
        self.random = np.random.default_rng(seed)
        self.arena = Arena(task, seed)
        self.policy = make_policy(task.codec, settings, self.random)
        self.optimizers: list[Optimizer] = []

    def learn(self) -> Metrics:
        """Play a little, and improve the policy from it."""
        raise NotImplementedError

    @property
    def epsilon(self) -> float:
        """Falls in a straight line from 1."""
        left = 1 - self.arena.env_steps / max(self.settings.exploration_steps, 1)
        return self.settings.epsilon + (1 - self.settings.epsilon) * max(left, 0)

    def explore(self, actions: np.ndarray, codec: Codec) -> np.ndarray:
        """Replace each action by a random one with probability epsilon."""
        replaced = self.random.random(len(actions)) < self.epsilon
        if replaced.any():
            shape = actions[replaced].shape
            actions[replaced] = (
                self.random.uniform(-1, 1, shape)
                if codec.continuous
                else self.random.integers(codec.actions, size=shape)
            )
        return actions

    def optimise(self, *networks: Network) -> None:
        self.optimizers += [Optimizer(each, self.settings.optimizer, self.settings.max_grad_norm) for each in networks]

    def descend(self, losses: list[Tensor], optimizers: list[Optimizer] | None = None) -> None:
        """One step down the sum of the means of `losses`."""
        # As `torch.autograd.backward`, whose check of the shapes takes half a second to import sympy.
        shares = tuple(_shares(loss.shape) for loss in losses)
        torch.autograd.Variable._execution_engine.run_backward(tuple(losses), shares, False, False, (), True, True)
        horizon = self.settings.decay_steps
        rate = self.settings.learning_rate * (max(1 - self.arena.env_steps / horizon, 0.02) if horizon else 1)
        for optimizer in optimizers or self.optimizers:
            optimizer.step(rate)


@lru_cache(maxsize=8)
def _shares(shape: torch.Size) -> Tensor:
    """The gradient of a mean. Starting from it spares autograd the nodes that would average and add."""
    return torch.full(shape, 1 / shape.numel())
