"""Deep Q-learning, and the loop that every learner with a replay memory shares."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from agentrl.classic.arena import Steps
from agentrl.classic.environments import Task
from agentrl.classic.learner import Learner, Metrics
from agentrl.classic.networks import Network
from agentrl.classic.policies import NetworkPolicy
from agentrl.classic.recipe import OffPolicy
from agentrl.classic.replay import Batch, Replay
from agentrl.core.losses import huber_loss
from agentrl.core.returns import td_targets

# So that a transition with no error can still be drawn.
MIN_PRIORITY = 1e-3
# Gradient steps whose transitions are drawn, and whose targets are computed, in one go.
STEPS_TOGETHER = 4


class ReplayLearner(Learner):
    saved: ClassVar[tuple[str, ...]] = ("replay", "targets", "copied_at")
    settings: Any

    def __init__(self, task: Task, settings: OffPolicy, seed: int) -> None:
        super().__init__(task, settings, seed)
        capacity = max(settings.buffer_size, settings.steps * settings.envs)
        self.replay = Replay(capacity, settings.envs, task.stacks_frames, getattr(settings, "prioritized", False))
        self.networks: list[Network] = []
        self.targets: list[Network] = []
        self.copied_at = -settings.target_every
        self.steps_together = 1 if task.codec.pixels else STEPS_TOGETHER

    def learn(self) -> Metrics:
        settings = self.settings
        steps = self.arena.collect(self._act, settings.steps, settings.envs)
        self.policy.observe(steps.observations)
        self._remember(steps)
        if self.arena.env_steps < settings.learning_starts:
            return {"epsilon": self.epsilon}
        if self.arena.env_steps - self.copied_at >= settings.target_every:
            self.copied_at = self.arena.env_steps // settings.target_every * settings.target_every
            for network, target in zip(self.networks, self.targets, strict=True):
                target.weights.copy_(network.weights)
        for done in range(0, settings.gradient_steps, self.steps_together):
            count = min(self.steps_together, settings.gradient_steps - done) * settings.batch_size
            losses = self._fit(*self.replay.sample(count, self.random))
        return {"value_loss": losses.mean().item(), "epsilon": self.epsilon}

    def optimise(self, *networks: Network) -> None:
        """Each network also gets a target: a copy that lags behind it."""
        super().optimise(*networks)
        self.networks += networks
        self.targets += [network.twin() for network in networks]

    def _remember(self, steps: Steps) -> None:
        self.replay.add(steps, self.settings.gamma, self.settings.n_steps)

    def _act(self, observations: np.ndarray, _: Sequence[int]) -> np.ndarray:
        raise NotImplementedError

    def _fit(self, batch: Batch, slots: np.ndarray) -> Tensor:
        raise NotImplementedError


class DQN(ReplayLearner):
    def __init__(self, task: Task, settings: OffPolicy, seed: int) -> None:
        super().__init__(task, settings, seed)
        self.optimise(self.policy.network)

    def _act(self, observations: np.ndarray, _: Sequence[int]) -> np.ndarray:
        return self.explore(self.policy.act(observations, self.random, 0), self.task.codec)

    def _remember(self, steps: Steps) -> None:
        super()._remember(steps._replace(rewards=steps.rewards.clip(-1, 1)) if self.settings.clip_rewards else steps)

    def _fit(self, batch: Batch, slots: np.ndarray) -> Tensor:
        settings, priorities = self.settings, self.replay.priorities
        shares = None
        if priorities:
            # A transition that is drawn more often counts for less each time.
            weights = priorities.leaves[slots] ** -settings.importance_exponent
            shares = torch.from_numpy(weights / weights.max()).float()
        for rows, values, targets in q_regression(self.policy, self.targets[0], batch, settings):
            losses = huber_loss(values, targets)
            self.descend([losses if shares is None else losses * shares[rows]])
            if priorities:
                errors = np.abs(values.detach().numpy() - targets.numpy())
                priorities.set(slots[rows], (errors + MIN_PRIORITY) ** settings.priority_exponent)
        return losses


def q_regression(
    policy: NetworkPolicy, target: Network, batch: Batch, settings: Any
) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """For each gradient step: its rows of the batch, their Q-values as they are then, and their targets."""
    following = policy.features(batch.next_observations)
    next_values = target.infer(following)
    # In double Q-learning one network chooses and the other judges, so that their errors do not add up to optimism.
    chosen = (policy.network.infer(following) if settings.double_q else next_values).argmax(1)
    best_next = next_values[np.arange(len(chosen)), chosen]
    targets = td_targets(*map(torch.from_numpy, (batch.rewards, best_next, batch.terminated, batch.discounts)))
    states, actions = policy.features(batch.observations), torch.from_numpy(batch.actions[:, None])
    for start in range(0, len(states), settings.batch_size):
        rows = slice(start, start + settings.batch_size)
        yield rows, policy.network(states[rows]).gather(1, actions[rows]).view(-1), targets[rows]
