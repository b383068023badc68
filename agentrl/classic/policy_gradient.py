"""REINFORCE, actor-critic with a Q critic, A2C and PPO, for discrete and continuous actions."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from agentrl.classic.arena import Steps
from agentrl.classic.environments import Task
from agentrl.classic.learner import Learner, Metrics
from agentrl.classic.networks import Network
from agentrl.classic.policies import Moments, NetworkPolicy
from agentrl.core.baselines import standardise, subtract_baseline
from agentrl.core.losses import clipped_surrogate_loss, is_clipped, kl_estimate, policy_gradient_loss, value_loss
from agentrl.core.returns import discounted_returns, gae_advantages, n_step_advantages

# Actions over which a Q critic is averaged, where they cannot all be listed.
VALUE_SAMPLES = 4
# For each step of the actor, where the critic must keep ahead of it.
CRITIC_STEPS = 5
BASELINES = ("none", "leave_one_out", "critic")


class Rollout(NamedTuple):
    """States and actions have a row for each step. The rest is `[T, envs]`."""

    states: np.ndarray
    actions: Tensor
    rewards: Tensor
    next_states: np.ndarray
    terminated: Tensor
    truncated: Tensor


class _PolicyGradient(Learner):
    saved = ("critic", "return_moments", "running_returns")
    policy: NetworkPolicy

    def __init__(self, task: Task, settings: Any, seed: int) -> None:
        super().__init__(task, settings, seed)
        self.critic = self._make_critic()
        self.optimise(self.policy.network, self.critic)
        self.return_moments, self.running_returns = Moments(1), np.zeros(settings.envs)

    def learn(self) -> Metrics:
        steps = self.arena.collect(self._act, self.settings.steps, self.settings.envs)
        metrics = self._improve(self._prepare(steps))
        # Only now, so that the update has seen each state as the sampling policy did.
        self.policy.observe(steps.observations)
        return metrics

    def _improve(self, rollout: Rollout) -> Metrics:
        raise NotImplementedError

    def _make_critic(self) -> Network:
        return Network(self.policy.inputs, 1, self.settings, self.random)

    def _act(self, observations: np.ndarray, _: Sequence[int]) -> np.ndarray:
        return self.policy.act(observations, self.random, 1)

    def _prepare(self, steps: Steps, played: Any = ...) -> Rollout:
        rewards = steps.rewards
        if self.settings.scale_rewards:
            # By the spread of the discounted return, so that the critic's targets are near 1 whatever the task.
            returns, carried = rewards.astype(float), self.settings.gamma * ~(steps.terminated | steps.truncated)
            for time, row in enumerate(returns):
                row += self.running_returns
                self.running_returns = row * carried[time]
            self.return_moments.update(returns[played])
            rewards = rewards * float(self.return_moments.inverse_std[0])
        return Rollout(
            self.policy.features(steps.observations[played]),
            torch.from_numpy(steps.actions[played].reshape(-1, *steps.actions.shape[2:])),
            torch.from_numpy(rewards),
            self.policy.features(steps.next_observations[played]),
            torch.from_numpy(steps.terminated),
            torch.from_numpy(steps.truncated),
        )

    def _values(self, states: np.ndarray) -> Tensor:
        return torch.from_numpy(self.critic.infer(states).reshape(-1))

    def _fit_critic(self, predict: Callable[[], Tensor], targets: Tensor) -> Metrics:
        for _ in range(CRITIC_STEPS):
            self.descend([losses := value_loss(predict(), targets)], self.optimizers[1:])
        return {"value_loss": losses.mean().item()}

    def _descend(self, outputs: Tensor, **terms: Tensor) -> Metrics:
        """One step down `policy_loss`, and down `value_loss` if it is given."""
        losses = list(terms.values())
        if weight := self.settings.entropy_weight:
            losses.append(-weight * self.policy.mean_entropy(outputs))
        if self.task.codec.continuous and self.task.codec.bounded:
            # Past a bound every sample is clipped to the same action, so no reward could draw the mean back.
            losses.append((outputs.abs() - 1).relu().square())
        self.descend(losses, self.optimizers[: len(terms)])
        return {name: float(term.detach().numpy().sum()) / len(term) for name, term in terms.items()}


class Reinforce(_PolicyGradient):
    def learn(self) -> Metrics:
        settings = self.settings
        steps, played = self.arena.record(self._act, settings.envs)
        rollout, mask = self._prepare(steps, played), torch.from_numpy(played)
        returns = discounted_returns(rollout.rewards, rollout.terminated, rollout.truncated, settings.gamma)

        def advantages(baseline: Any) -> Tensor:
            if baseline == "critic":
                return returns[mask] - self._values(rollout.states)
            # An episode that has ended earns 0 from then on, which is part of what the others are measured against.
            return subtract_baseline(returns, baseline)[mask]

        outputs = self.policy.network(rollout.states)
        log_probs = self.policy.log_probs(outputs, rollout.actions)
        metrics = {"entropy": self.policy.mean_entropy(outputs).item()}
        if settings.measure_variance:
            metrics |= {f"variance_{name}": self._variance(rollout, advantages(name), mask) for name in BASELINES}
            metrics["gradient_variance"] = metrics[f"variance_{settings.baseline}"]
        metrics |= self._descend(outputs, policy_loss=policy_gradient_loss(log_probs, advantages(settings.baseline)))
        if settings.baseline == "critic" or settings.measure_variance:
            metrics |= self._fit_critic(lambda: self.critic(rollout.states).view(-1), returns[mask])
        self.policy.observe(steps.observations[played])
        return metrics

    def _variance(self, rollout: Rollout, advantages: Tensor, played: Tensor) -> float:
        """Of one episode's gradient estimate, summed over the weights."""
        network, gradients = self.policy.network, []
        for own in played.nonzero()[:, 1] == torch.arange(played.shape[1])[:, None]:
            log_probs = self.policy.log_probs(network(rollout.states[own.numpy()]), rollout.actions[own])
            policy_gradient_loss(log_probs, advantages[own]).sum().backward()
            gradients.append(network.gradient.clone())
            network.gradient.zero_()
        return torch.stack(gradients).var(0).sum().item()


class A2C(_PolicyGradient):
    def _improve(self, rollout: Rollout) -> Metrics:
        states, actions, rewards, next_states, terminated, truncated = rollout
        outputs = self.policy.network(states)
        values = self.critic(states).view(-1)
        estimates = values.detach().view_as(rewards), self._values(next_states).view_as(rewards)
        advantages = n_step_advantages(
            rewards, *estimates, terminated, truncated, self.settings.gamma, self.settings.n_steps
        ).view(-1)
        targets = values.detach() + advantages
        policy_losses = policy_gradient_loss(self.policy.log_probs(outputs, actions), advantages)
        return self._descend(outputs, policy_loss=policy_losses, value_loss=value_loss(values, targets))


class QActorCritic(_PolicyGradient):
    """The actor follows the critic alone: Q(s, a), less its mean over the policy's actions."""

    def _make_critic(self) -> Network:
        codec = self.task.codec
        if codec.continuous:
            return Network((codec.features + codec.actions,), 1, self.settings, self.random, last_gain=0.01)
        return Network(self.policy.inputs, codec.actions, self.settings, self.random, last_gain=0.01, dueling=True)

    def _improve(self, rollout: Rollout) -> Metrics:
        states, actions, rewards, next_states, terminated, truncated = rollout
        with torch.no_grad():
            before, following = self._action_values(states, actions), self._mean_value(next_states)
            estimates = before.view_as(rewards), following.view_as(rewards)
            errors = n_step_advantages(
                rewards, *estimates, terminated, truncated, self.settings.gamma, self.settings.n_steps
            )
        metrics = self._fit_critic(lambda: self._action_values(states, actions), before + errors.view(-1))
        with torch.no_grad():
            advantages = self._action_values(states, actions) - self._mean_value(states)
        outputs = self.policy.network(states)
        policy_losses = policy_gradient_loss(self.policy.log_probs(outputs, actions), advantages)
        return metrics | self._descend(outputs, policy_loss=policy_losses)

    def _action_values(self, states: np.ndarray, actions: Tensor) -> Tensor:
        if self.task.codec.continuous:
            return self.critic(np.hstack([states, actions.numpy()])).view(-1)
        return self.critic(states).gather(1, actions[:, None]).view(-1)

    def _mean_value(self, states: np.ndarray) -> Tensor:
        outputs = self.policy.network(states)
        if not self.task.codec.continuous:
            return (outputs.softmax(1) * self.critic(states)).sum(1)
        actions = torch.from_numpy(self.policy.choose(outputs.repeat(VALUE_SAMPLES, 1).numpy(), self.random, 1))
        return self._action_values(np.tile(states, (VALUE_SAMPLES, 1)), actions).view(VALUE_SAMPLES, -1).mean(0)


class PPO(_PolicyGradient):
    def _improve(self, rollout: Rollout) -> Metrics:
        settings, policy = self.settings, self.policy
        states, actions, rewards, next_states, terminated, truncated = rollout
        with torch.no_grad():
            old_log_probs = policy.log_probs(policy.network(states), actions)
            values, next_values = self._values(states).view_as(rewards), self._values(next_states).view_as(rewards)
            advantages = gae_advantages(
                rewards, values, next_values, terminated, truncated, settings.gamma, settings.gae_lambda
            )
            columns = (actions, old_log_probs, standardise(advantages.view(-1)), (values + advantages).view(-1))

        for _ in range(settings.epochs):
            order = self.random.permutation(len(states))
            for start in range(0, len(order), settings.batch_size):
                rows = order[start : start + settings.batch_size]
                state = states.take(rows, 0)
                action, old_log_prob, advantage, target = (torch.from_numpy(each.numpy()[rows]) for each in columns)
                outputs = policy.network(state)
                log_prob = policy.log_probs(outputs, action)
                policy_losses = clipped_surrogate_loss(log_prob, old_log_prob, advantage, settings.clip)
                metrics = self._descend(
                    outputs, policy_loss=policy_losses, value_loss=value_loss(self.critic(state).view(-1), target)
                )

        with torch.no_grad():
            return metrics | {
                "entropy": policy.mean_entropy(outputs).item(),
                "kl": kl_estimate(old_log_prob, log_prob).mean().item(),
                "clip_fraction": is_clipped(log_prob, old_log_prob, settings.clip).float().mean().item(),
            }
