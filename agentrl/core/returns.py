"""Returns and advantages over time.

Tensors are time-major, `[T, ...]`, and a column may hold several episodes in a row. `next_values[t]` is the value of
the state that step t led to, even if the episode ended there. Truncation bootstraps from it; termination does not.
A column that stops in mid-episode bootstraps too.
"""

import torch
from torch import Tensor


def discounted_returns(
    rewards: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    gamma: float,
    next_values: Tensor | None = None,
) -> Tensor:
    """The discounted sum of rewards from each step to its episode's end. Without values nothing is bootstrapped."""
    stops = _stops(terminated, truncated)
    if next_values is not None:
        rewards = rewards + gamma * next_values.masked_fill(terminated | ~stops, 0)
    return _sum_backwards(rewards, stops, gamma)


def td_targets(rewards: Tensor, next_values: Tensor, terminated: Tensor, gamma: float | Tensor) -> Tensor:
    """One step of reward, then the next state's value. Any shape: these steps need not follow each other."""
    return rewards + gamma * next_values.masked_fill(terminated, 0)


def n_step_advantages(
    rewards: Tensor,
    values: Tensor,
    next_values: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    gamma: float,
    n: int,
) -> Tensor:
    """Up to `n` discounted rewards, plus the value of the state after them, minus the value of this one."""
    stops = _stops(terminated, truncated)
    targets = td_targets(rewards, next_values, terminated, gamma)
    for _ in range(min(n, len(rewards)) - 1):
        targets = td_targets(rewards, torch.where(stops, next_values, targets.roll(-1, 0)), terminated, gamma)
    return targets - values


def gae_advantages(
    rewards: Tensor,
    values: Tensor,
    next_values: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    gamma: float,
    lam: float,
) -> Tensor:
    """Generalised advantage estimates. Adding `values` gives the critic's targets."""
    errors = n_step_advantages(rewards, values, next_values, terminated, truncated, gamma, n=1)
    return _sum_backwards(errors, _stops(terminated, truncated), gamma * lam)


def _stops(terminated: Tensor, truncated: Tensor) -> Tensor:
    """Where the following row does not continue the episode."""
    stops = terminated | truncated
    stops[-1] = True
    return stops


def _sum_backwards(terms: Tensor, stops: Tensor, decay: float) -> Tensor:
    sums, carry = terms.clone(), decay * (~stops).to(terms.dtype)
    for step in reversed(range(len(terms) - 1)):
        sums[step] += carry[step] * sums[step + 1]
    return sums
