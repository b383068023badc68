"""Behavioural cloning and DAgger. Each environment step is one label from the expert."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from agentrl.classic.agent import Agent
from agentrl.classic.environments import Task
from agentrl.classic.learner import Learner, Metrics
from agentrl.classic.policies import NetworkPolicy
from agentrl.classic.replay import Ring
from agentrl.classic.scoring import scripted
from agentrl.core.losses import value_loss


class Growing(Ring):
    """Forgets nothing."""

    saved = ("capacity",)

    def add(self, rows: np.ndarray) -> np.ndarray:
        if self.count + len(rows) > self.capacity:
            self.capacity = 2 * (self.count + len(rows))
            self.rows = self.rows
        return super().add(rows)


class Imitation(Learner):
    """Cloning labels the states that the expert reaches. DAgger, after one such round, those that the learner does."""

    saved = ("observations", "labels")
    policy: NetworkPolicy

    def __init__(self, task: Task, settings: Any, seed: int) -> None:
        super().__init__(task, settings, seed)
        self.optimise(self.policy.network)
        self.observations, self.labels = Growing(0), Growing(0)
        if settings.expert == "scripted":
            self._expert = scripted("expert", self.arena, self.random)
        else:
            teacher = Agent(Path(settings.expert), task).policy
            self._expert = lambda observations, _: teacher.act(observations, self.random, 0)

    def learn(self) -> Metrics:
        settings, policy, answers = self.settings, self.policy, []
        learner_drives = settings.name == "dagger" and self.arena.env_steps > 0

        def act(observations: np.ndarray, lanes: Sequence[int]) -> np.ndarray:
            answers.append(self._expert(observations, lanes))
            return policy.act(observations, self.random, 0) if learner_drives else answers[-1]

        observations = np.concatenate(self.arena.collect(act, settings.steps, settings.envs).observations)
        self.observations.add(observations)
        self.labels.add(np.concatenate(answers))
        policy.observe(observations)
        for _ in range(settings.gradient_steps):
            rows = self.random.integers(self.labels.count, size=settings.batch_size)
            outputs = policy.network(policy.features(self.observations[rows]))
            labels = torch.from_numpy(self.labels[rows])
            losses = value_loss(outputs, labels) if policy.codec.continuous else -policy.log_probs(outputs, labels)
            self.descend([losses])
        return {"policy_loss": losses.mean().item()}
