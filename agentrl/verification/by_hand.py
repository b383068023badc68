"""The core's functions on numbers worked by hand."""

import math
from collections.abc import Callable, Iterator

from torch import Tensor, tensor

from agentrl.core import baselines, losses, returns
from agentrl.verification.check import Check


def checks() -> Iterator[Check]:
    no, yes = tensor([False]), tensor([True])

    # -10 + 0.9 * 2 = -8.2, and (5.5 + 8.2)^2 = 187.69.
    target = returns.td_targets(tensor([-10.0]), tensor([2.0]), no, 0.9)
    yield Check("Q-learning", "target of r = -10, gamma 0.9, best next Q = 2", -8.2, target)
    yield Check("Q-learning", "its squared error at Q = 5.5", 187.69, losses.value_loss(tensor([5.5]), target))
    yield Check(
        "DQN", "Huber loss of errors 0.5 and 3", [0.125, 2.5], losses.huber_loss(tensor([0.5, 0]), tensor([0, 3.0]))
    )

    # Rewards 1, 2, 3 with gamma 0.5: 3, then 2 + 1.5, then 1 + 1.75.
    rewards, never, last = tensor([1.0, 2, 3]), tensor([False] * 3), tensor([False, False, True])
    yield Check(
        "REINFORCE",
        "returns of 1, 2, 3 at gamma 0.5",
        [2.75, 3.5, 3],
        returns.discounted_returns(rewards, last, never, 0.5),
    )
    left_out = baselines.subtract_baseline(tensor([1.0, 0, 0]), "leave_one_out")
    yield Check("REINFORCE", "returns 1, 0, 0 less the others' mean", [1, -0.5, -0.5], left_out)
    slope = _slope(lambda log_probs: losses.policy_gradient_loss(log_probs, tensor([2.0, -1])), [-0.5, -0.5])
    yield Check("REINFORCE", "loss gradient at advantages 2, -1", [-2, 1], slope)

    # 1 + 0.99 * 10 at a time limit, and 1 at a true end.
    step = tensor([1.0]), tensor([0.0]), tensor([10.0])
    for ending, flags, known in (("truncated", (no, yes), 10.9), ("terminated", (yes, no), 1)):
        measured = [
            returns.discounted_returns(step[0], *flags, 0.99, step[2]).item(),
            returns.n_step_advantages(*step, *flags, 0.99, 5).item(),
            returns.gae_advantages(*step, *flags, 0.99, 0.95).item(),
        ]
        yield Check("A2C, PPO", f"return, n-step and GAE targets when {ending}", [known] * 3, measured)

    # Values 1, 2, 4. Two steps from the first: 1 + 0.5 * 2 + 0.25 * 4 - 1. One-step errors are 1, 2 and -1.
    estimates = tensor([1.0, 2, 4]), tensor([2.0, 4, 8])
    yield Check(
        "A2C", "2-step advantages", [2, 1.5, -1], returns.n_step_advantages(rewards, *estimates, last, never, 0.5, 2)
    )
    yield Check(
        "PPO",
        "GAE at lambda 0.5",
        [1.4375, 1.75, -1],
        returns.gae_advantages(rewards, *estimates, last, never, 0.5, 0.5),
    )
    cut = tensor([True, False, False])
    yield Check(
        "PPO",
        "GAE stops at a time limit",
        [1, 1.75, -1],
        returns.gae_advantages(rewards, *estimates, last, cut, 0.5, 0.5),
    )

    # The clip binds only where the ratio has already moved the way that the advantage asks.
    log_ratios, advantages = [math.log(ratio) for ratio in (1.5, 1.5, 0.5, 0.5)], tensor([1.0, -1, 1, -1])

    def clipped(log_probs: Tensor) -> Tensor:
        return losses.clipped_surrogate_loss(log_probs, tensor(0.0), advantages, 0.2)

    yield Check("PPO", "loss at ratios 1.5 and 0.5, advantages ±1", [-1.2, 1.5, -0.5, 0.8], clipped(tensor(log_ratios)))
    yield Check("PPO", "its gradient", [0, 1.5, -0.5, 0], _slope(clipped, log_ratios))
    yield Check(
        "PPO", "KL estimate at a ratio of 2", math.log(2) - 0.5, losses.kl_estimate(tensor(math.log(2)), tensor(0.0))
    )
    yield Check("PPO", "entropy of a fair coin", math.log(2), losses.entropy(tensor([0.5, 0.5]).log()))
    yield Check("GRPO", "returns 1, 2, 3 standardised", [-1, 0, 1], baselines.standardise(rewards), 2e-4)


def _slope(loss: Callable[[Tensor], Tensor], at: list[float]) -> Tensor | None:
    point = tensor(at, requires_grad=True)
    loss(point).sum().backward()
    return point.grad
