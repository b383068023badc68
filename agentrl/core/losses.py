"""Loss terms, one per action or state. The caller averages, since only it knows the size of the whole batch."""

import torch
from torch import Tensor


def policy_gradient_loss(log_probs: Tensor, advantages: Tensor) -> Tensor:
    return -log_probs * advantages.detach()


def clipped_surrogate_loss(log_probs: Tensor, old_log_probs: Tensor, advantages: Tensor, clip: float) -> Tensor:
    """PPO's objective, negated."""
    ratio = (log_probs - old_log_probs.detach()).exp()
    advantages = advantages.detach()
    return -torch.minimum(ratio * advantages, ratio.clamp(1 - clip, 1 + clip) * advantages)


def is_clipped(log_probs: Tensor, old_log_probs: Tensor, clip: float) -> Tensor:
    """Whether the probability ratio has left `1 ± clip`."""
    return (log_probs - old_log_probs).expm1().abs() > clip


def value_loss(values: Tensor, targets: Tensor) -> Tensor:
    """The squared error."""
    return (values - targets.detach()).square()


def huber_loss(values: Tensor, targets: Tensor) -> Tensor:
    """Half the squared error up to an error of 1, and linear beyond, so that no single target dominates."""
    return torch.nn.functional.huber_loss(values, targets.detach(), reduction="none")


def entropy(log_probs: Tensor) -> Tensor:
    """`[..., actions]` to `[...]`. An impossible action may have a log-probability of minus infinity."""
    finite = log_probs.clamp(min=-1e4)
    return -(finite.exp() * finite).sum(-1)


def log_barrier(log_probs: Tensor, possible: Tensor) -> Tensor:
    """`[..., actions]` to `[...]`: KL(uniform || p) over the possible actions.

    Entropy's pull on an action fades with that action's probability. This one does not, so no action dies out.
    """
    count = possible.sum(-1)
    return -log_probs.masked_fill(~possible, 0).sum(-1) / count - count.log()


def kl_estimate(log_probs: Tensor, other_log_probs: Tensor) -> Tensor:
    """An estimate of KL(p || other) from actions that p sampled: unbiased, and never negative."""
    log_ratio = other_log_probs - log_probs
    return log_ratio.expm1() - log_ratio
