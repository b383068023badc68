"""Q-learning, Monte Carlo control, and value iteration as their exact reference."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from agentrl.classic.environments import Task
from agentrl.classic.learner import Learner, Metrics
from agentrl.classic.policies import Table
from agentrl.core.returns import discounted_returns, td_targets
from agentrl_envs.planning import transition_table


class _TableLearner(Learner):
    saved = ("visits",)
    policy: Table

    def __init__(self, task: Task, settings: Any, seed: int) -> None:
        super().__init__(task, settings, seed)
        self.visits = np.zeros(self.policy.values.shape)

    def _act(self, observations: np.ndarray, _: Sequence[int]) -> np.ndarray:
        # A trace of noise breaks ties, or else an empty table would always choose its first action.
        return self.explore(self.policy.act(observations, self.random, 1e-12), self.task.codec)

    def _move_towards(self, observations: np.ndarray, actions: np.ndarray, targets: np.ndarray) -> Metrics:
        """One at a time. The n-th visit takes a step of size n^-decay, which averages out noise in the end."""
        values, visits, decay = self.policy.values, self.visits, self.settings.step_size_decay
        squared_error = 0.0
        for state, action, target in zip(
            self.policy.states(observations).tolist(), actions.tolist(), targets.tolist(), strict=True
        ):
            visits[state, action] += 1
            error = target - values[state, action]
            values[state, action] += error * visits[state, action] ** -decay
            squared_error += error**2
        return {"value_loss": squared_error / len(targets), "epsilon": self.epsilon}


class QLearning(_TableLearner):
    def learn(self) -> Metrics:
        steps = self.arena.collect(self._act, 1, self.settings.envs)
        best_next = self.policy.values[self.policy.states(steps.next_observations)].max(1)
        rewards, next_values, terminated = map(torch.from_numpy, (steps.rewards[0], best_next, steps.terminated[0]))
        targets = td_targets(rewards, next_values, terminated, self.settings.gamma)
        return self._move_towards(steps.observations[0], steps.actions[0], targets.numpy())


class MonteCarlo(_TableLearner):
    """Every-visit and on-policy. Nothing is bootstrapped, so a time limit counts as the end."""

    def learn(self) -> Metrics:
        steps, played = self.arena.record(self._act, self.settings.envs)
        rewards, terminated, truncated = map(torch.from_numpy, (steps.rewards, steps.terminated, steps.truncated))
        returns = discounted_returns(rewards, terminated, truncated, self.settings.gamma).numpy()
        return self._move_towards(steps.observations[played], steps.actions[played], returns[played])


class ValueIteration(Learner):
    exact = True

    def learn(self) -> Metrics:
        table: Any = transition_table(self.task.example)
        self.policy.values = table.value_iteration(self.settings.gamma)
        return {}
