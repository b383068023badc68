"""Independent Q-learning, and MADDPG with central critics."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from agentrl.classic.dqn import ReplayLearner, q_regression
from agentrl.classic.environments import Task
from agentrl.classic.networks import Network
from agentrl.classic.policies import NetworkPolicy, TeamPolicy
from agentrl.classic.replay import Batch
from agentrl.core.losses import huber_loss, value_loss
from agentrl.core.returns import td_targets


class _TeamLearner(ReplayLearner):
    policy: TeamPolicy

    def __init__(self, task: Task, settings: Any, seed: int) -> None:
        super().__init__(task, settings, seed)
        self.optimise(*(member.network for member in self.policy.members))

    def _act(self, observations: np.ndarray, _: Sequence[int]) -> np.ndarray:
        actions = [
            self.explore(self._choose(agent, own), agent.codec) for agent, own in self.policy.views(observations)
        ]
        return np.column_stack(actions).astype(np.float32)

    def _choose(self, agent: NetworkPolicy, observations: np.ndarray) -> np.ndarray:
        return agent.act(observations, self.random, 0)


class IQL(_TeamLearner):
    """Each agent runs DQN, as if the others were part of the environment."""

    def _fit(self, batch: Batch, slots: np.ndarray) -> Tensor:
        regressions = []
        for index, (agent, columns) in enumerate(
            zip(self.policy.members, self.task.codec.observation_columns, strict=True)
        ):
            own = batch._replace(
                observations=batch.observations[:, columns],
                actions=batch.actions[:, index].astype(int),
                rewards=batch.rewards[:, index],
                next_observations=batch.next_observations[:, columns],
            )
            regressions.append(q_regression(agent, self.targets[index], own, self.settings))
        for step in zip(*regressions, strict=True):
            self.descend(losses := [huber_loss(values, targets) for _, values, targets in step])
        return torch.cat(losses)


class MADDPG(_TeamLearner):
    """Each agent's critic sees all observations and actions. Its actor sees its own, and climbs that critic."""

    saved = ("critics",)

    def __init__(self, task: Task, settings: Any, seed: int) -> None:
        super().__init__(task, settings, seed)
        inputs = task.codec.features + sum(member.actions for member in task.codec.members)
        self.critics = [Network((inputs,), 1, settings, self.random) for _ in self.policy.members]
        self.optimise(*self.critics)
        self.steps_together = 1

    def _choose(self, agent: NetworkPolicy, observations: np.ndarray) -> np.ndarray:
        actions = agent.act(observations, self.random, 1)
        if agent.codec.continuous:
            return (actions + self.random.normal(0, self.settings.action_noise, actions.shape)).clip(-1, 1)
        return actions

    def _fit(self, batch: Batch, slots: np.ndarray) -> Tensor:
        agents, count = self.policy.members, len(self.policy.members)
        seen, seen_next = (
            [torch.from_numpy(agent.features(own)) for agent, own in self.policy.views(observations)]
            for observations in (batch.observations, batch.next_observations)
        )
        actions, rewards, terminated, discounts = map(
            torch.from_numpy, (batch.actions, batch.rewards, batch.terminated, batch.discounts)
        )
        taken = [
            actions[:, own] if agent.codec.continuous else one_hot(actions[:, own.start].long(), agent.codec.actions)
            for agent, own in zip(agents, self.task.codec.action_columns, strict=True)
        ]

        with torch.no_grad():
            planned = [self._relaxed(agents[index], self.targets[index](seen_next[index])) for index in range(count)]
            following = torch.cat(seen_next + planned, 1)
            next_values = torch.cat([critic(following) for critic in self.targets[count:]], 1)
            targets = td_targets(rewards, next_values, terminated[:, None], discounts[:, None])
        joint = torch.cat(seen + taken, 1)
        critic_losses = value_loss(torch.cat([critic(joint) for critic in self.critics], 1), targets)
        self.descend([critic_losses], self.optimizers[count:])

        losses = []
        for index, (agent, critic) in enumerate(zip(agents, self.critics, strict=True)):
            outputs = agent.network(seen[index])
            proposed = torch.cat([*seen, *taken[:index], self._relaxed(agent, outputs), *taken[index + 1 :]], 1)
            losses += [-critic(proposed), self.settings.output_penalty * outputs.square()]
        self.descend(losses, self.optimizers[:count])
        for critic in self.critics:
            critic.gradient.zero_()
        return critic_losses

    def _relaxed(self, agent: NetworkPolicy, outputs: Tensor) -> Tensor:
        """An action that a gradient can pass through. A discrete one is a straight-through Gumbel-softmax sample."""
        if agent.codec.continuous:
            return outputs.tanh()
        soft = (outputs + torch.from_numpy(self.random.gumbel(size=outputs.shape)).float()).softmax(1)
        return one_hot(soft.argmax(1), agent.codec.actions) + (soft - soft.detach())
