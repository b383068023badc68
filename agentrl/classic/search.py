"""Policy search without gradients: hill climbing, simulated annealing and evolution strategies."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from agentrl.classic.environments import Task
from agentrl.classic.learner import Learner, Metrics
from agentrl.classic.networks import Optimizer
from agentrl.classic.policies import NetworkPolicy


class _Search(Learner):
    policy: NetworkPolicy

    def _noise(self, count: int) -> Tensor:
        shape = (count, len(self.policy.network.weights))
        return torch.from_numpy(self.random.standard_normal(shape, np.float32))

    def _returns(self, changes: Tensor) -> np.ndarray:
        """The mean return of the policy with each change. All play the same fresh episodes, so luck favours none."""
        policy, episodes = self.policy, self.settings.episodes
        candidates, seen = (policy.network.weights + changes).numpy(), []

        def act(observations: np.ndarray, lanes: Sequence[int]) -> np.ndarray:
            seen.append(observations[:: len(changes)])
            weights = candidates[np.array(lanes) // episodes]
            outputs = policy.network.infer_with(weights, policy.features(observations))
            return policy.choose(outputs, self.random, 0)

        played = self.arena.play(act, self.arena.new_seeds(episodes) * len(changes))
        policy.observe(np.concatenate(seen))
        return np.reshape([episode.total_reward for episode in played], (-1, episodes)).mean(1)

    def _neighbours(self, count: int) -> tuple[Tensor, np.ndarray, float]:
        """Random changes, their returns, and the return of no change."""
        # Steps of many sizes: long ones leave a plateau, and short ones refine. Each trades a share of the weights for
        # noise. Merely adding noise would let them grow on a plateau, until no step could change an action.
        sizes = torch.from_numpy(self.settings.noise * self.random.lognormal(size=(count + 1, 1))).float().clamp(max=1)
        changes = sizes * self._noise(count + 1) - (1 - (1 - sizes**2).sqrt()) * self.policy.network.weights
        changes[-1] = 0
        returns = self._returns(changes)
        return changes[:-1], returns[:-1], float(returns[-1])


class HillClimbing(_Search):
    def learn(self) -> Metrics:
        changes, returns, current = self._neighbours(self.settings.population)
        # A tie moves too, which crosses plateaus.
        if accepted := returns.max() >= current:
            self.policy.network.weights += changes[returns.argmax()]
        return {"accepted": float(accepted)}


class Annealing(_Search):
    saved = ("temperature",)

    def __init__(self, task: Task, settings: Any, seed: int) -> None:
        super().__init__(task, settings, seed)
        self.temperature = settings.temperature

    def learn(self) -> Metrics:
        (change,), (proposed,), current = self._neighbours(1)
        # As a share of the return, so that one temperature suits any scale of reward.
        loss = (current - proposed) / (max(abs(current), abs(proposed)) or 1)
        if accepted := loss <= -self.temperature * math.log1p(-self.random.random()):
            self.policy.network.weights += change
        self.temperature *= self.settings.cooling
        return {"accepted": float(accepted), "temperature": self.temperature}


class Evolution(_Search):
    """Mirrored samples and ranks in place of returns, as in Salimans et al. (2017)."""

    def __init__(self, task: Task, settings: Any, seed: int) -> None:
        super().__init__(task, settings, seed)
        self.optimizers = [Optimizer(self.policy.network)]

    def learn(self) -> Metrics:
        noise = self.settings.noise * self._noise(self.settings.population // 2)
        changes = torch.cat([noise, -noise])
        returns = self._returns(changes)
        # Centred, and equal for equal returns.
        ranks = torch.from_numpy(np.sign(returns[:, None] - returns).mean(1)).float()
        self.policy.network.gradient -= ranks @ changes / len(changes)
        self.optimizers[0].step(self.settings.learning_rate)
        return {}
