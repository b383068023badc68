import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import tensor
from torch.testing import assert_close

from agentrl.core import losses
from agentrl.core.baselines import centre, subtract_baseline
from agentrl.core.returns import discounted_returns, gae_advantages, n_step_advantages
from agentrl.core.statistics import explained_variance, wilson_interval

NAN = float("nan")


def flags(*values):
    return tensor(values).bool()


def test_returns_stop_at_the_end_of_an_episode():
    returns = discounted_returns(tensor([1.0, 2, 4, 8]), flags(0, 1, 0, 1), flags(0, 0, 0, 0), 0.5)
    assert returns.tolist() == [2, 2, 8, 8]


@pytest.mark.parametrize(("terminated", "truncated", "target"), [(0, 1, 10.9), (1, 0, 1), (1, 1, 1), (0, 0, 10.9)])
def test_truncation_bootstraps_and_termination_does_not(terminated, truncated, target):
    reward, value, final, ends = tensor([1.0]), tensor([3.0]), tensor([10.0]), (flags(terminated), flags(truncated))
    assert discounted_returns(reward, *ends, 0.99, final).item() == pytest.approx(target)
    assert (n_step_advantages(reward, value, final, *ends, 0.99, 3) + value).item() == pytest.approx(target)
    assert (gae_advantages(reward, value, final, *ends, 0.99, 0.9) + value).item() == pytest.approx(target)


def test_gae_and_n_step_by_hand():
    steps = (tensor([1.0, 0, 2]), tensor([1.0, 2, 4]), tensor([2.0, 4, 9]), flags(0, 0, 1), flags(0, 0, 0))
    # The errors are 1, 0 and -2.
    assert gae_advantages(*steps, 0.5, 0.5).tolist() == [0.875, -0.5, -2]
    assert n_step_advantages(*steps, 0.5, 2).tolist() == [1, -1, -2]


steps = st.lists(st.tuples(st.floats(-5, 5), st.floats(-5, 5), st.floats(-5, 5)), min_size=1, max_size=6)


def as_episode(rows, truncated):
    rewards, values, finals = tensor(rows, dtype=torch.float64).T
    last = torch.arange(len(rows)) == len(rows) - 1
    return rewards, values, torch.cat([values[1:], finals[-1:]]), last & (not truncated), last & truncated


@given(steps, steps, st.booleans(), st.floats(0, 1), st.integers(1, 8))
def test_advantages_never_cross_episodes(first, second, truncated, lam, n):
    episodes = as_episode(first, truncated), as_episode(second, False)
    joined = [torch.cat(pair) for pair in zip(*episodes, strict=True)]
    for advantages, parameter in ((gae_advantages, lam), (n_step_advantages, n)):
        apart = torch.cat([advantages(*episode, 0.9, parameter) for episode in episodes])
        assert_close(advantages(*joined, 0.9, parameter), apart, atol=1e-5, rtol=1e-5)


@given(steps, st.booleans())
def test_the_three_estimators_agree_over_a_whole_episode(rows, truncated):
    rewards, values, next_values, *ends = episode = as_episode(rows, truncated)
    expected = discounted_returns(rewards, *ends, 0.5, next_values) - values
    assert_close(gae_advantages(*episode, 0.5, 1.0), expected)
    assert_close(n_step_advantages(*episode, 0.5, 100), expected)


@pytest.mark.parametrize(
    ("baseline", "expected"),
    [
        ("none", [[1, 0], [5, 2]]),
        ("batch_mean", [[-1, -2], [3, 0]]),
        ("leave_one_out", [[1, -1], [3, -3]]),
        ("group_normalised", [[0.7070, -0.7070], [0.7071, -0.7071]]),
    ],
)
def test_baselines_by_hand(baseline, expected):
    assert_close(subtract_baseline(tensor([[1.0, 0], [5, 2]]), baseline), tensor(expected).float(), atol=1e-4, rtol=0)


@pytest.mark.parametrize("baseline", ["batch_mean", "leave_one_out", "group_normalised"])
def test_equal_rewards_have_exactly_no_advantage(baseline):
    assert subtract_baseline(tensor([[0.35] * 8]), baseline).tolist() == [[0] * 8]
    assert subtract_baseline(tensor([[0.35]]), baseline).isfinite().all()


def test_a_failed_episode_is_left_out_of_its_group():
    assert_close(centre(tensor([1, NAN, 0])), tensor([0.5, NAN, -0.5]), equal_nan=True)


def test_clipping_is_pessimistic():
    log_probs = tensor([1.5, 1.5, 0.5, 0.5]).log().requires_grad_()
    loss = losses.clipped_surrogate_loss(log_probs, torch.zeros(4), tensor([1.0, -1, 1, -1]), 0.2)
    assert_close(loss, tensor([-1.2, 1.5, -0.5, 0.8]))
    loss.sum().backward()
    assert_close(log_probs.grad, tensor([0, 1.5, -0.5, 0]))
    assert losses.is_clipped(tensor([1.5, 1.1, 0.7]).log(), torch.zeros(3), 0.2).tolist() == [True, False, True]


def test_other_losses_by_hand():
    assert losses.policy_gradient_loss(tensor(-2.0), tensor(3.0)) == 6
    assert losses.value_loss(tensor(1.0), tensor(4.0)) == 9
    assert losses.entropy(tensor([0.5, 0.5, 0]).log()) == pytest.approx(math.log(2))
    p, q = tensor([0.25, 0.75]), tensor([0.5, 0.5])
    assert_close((p * losses.kl_estimate(p.log(), q.log())).sum(), (p * (p / q).log()).sum())


def test_statistics():
    targets = tensor([0.0, 1, 2])
    assert explained_variance(targets, targets) == 1
    assert explained_variance(torch.ones(3), targets) == 0
    assert explained_variance(targets, torch.ones(3)) is None
    assert wilson_interval(8, 10) == pytest.approx((0.4902, 0.9433), abs=1e-4)
