"""Collection, replay, networks and spaces, each against a slower and plainer way to the same answer."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from agentrl.classic.arena import Arena, Steps
from agentrl.classic.codec import Codec
from agentrl.classic.networks import Network, Optimizer
from agentrl.classic.policies import Moments, NetworkPolicy
from agentrl.classic.recipe import PPO, ClassicSetting
from agentrl.classic.replay import Priorities, Replay
from agentrl.classic.scoring import score
from agentrl.core.losses import value_loss
from agentrl.core.returns import n_step_advantages, td_targets
from classic_envs import Counter, Film, task_of


def stay(observations, lanes):
    return np.zeros(len(lanes), int)


def test_the_worked_example():
    target = td_targets(torch.tensor(-10.0), torch.tensor(2.0), torch.tensor(False), 0.9)
    assert target.item() == pytest.approx(-8.2)
    assert value_loss(torch.tensor(5.5), target).item() == pytest.approx(187.69)


def test_no_transition_spans_a_reset():
    arena = Arena(task_of(lambda: Counter(lengths=(2, 3))))
    replay = Replay(100, envs=2)
    for _ in range(4):
        replay.add(steps := arena.collect(stay, 5, envs=2), gamma=1, n_steps=1)
        assert (steps.next_observations == steps.observations + 1).all()
    batch, _ = replay.sample(200, np.random.default_rng(0))
    assert (batch.next_observations == batch.observations + 1).all()
    assert set(batch.next_observations[batch.terminated, 0]) == {2, 3}
    assert {episode.total_reward for episode in arena.finished} == {2, 3} and arena.env_steps == 40


def test_scoring_does_not_favour_short_episodes():
    setting = ClassicSetting(env={"id": "unused"}, eval={"episodes": 250})
    result = score("random", task_of(lambda: Counter(lengths=(1, 10))), setting)
    assert (result["episodes"], result["mean_return"]) == (250, 5.5)


def test_recorded_episodes_fill_a_column_each():
    steps, played = Arena(task_of(lambda: Counter(lengths=(2, 3)))).record(stay, 2)
    assert sorted(played.sum(0)) == [2, 3] and (steps.rewards == played).all()
    assert (steps.observations[played, 0] == played.nonzero()[0]).all()
    assert (steps.terminated[:-1] == ~played[1:]).all()


@given(st.integers(0, 2**31), st.integers(1, 8))
def test_n_step_transitions_give_the_core_s_targets(seed, n):
    random = np.random.default_rng(seed)
    rewards, next_values = random.normal(size=(2, 6, 3)).astype(np.float32)
    terminated, truncated = random.random((2, 6, 3)) < 0.2
    replay = Replay(18, envs=3)
    replay.add(Steps(next_values, np.zeros((6, 3)), rewards, next_values, terminated, truncated), 0.9, n)
    stored = [
        torch.from_numpy(replay.columns[name].rows)
        for name in ("rewards", "next_observations", "terminated", "discounts")
    ]
    columns = map(torch.from_numpy, (rewards, 0 * rewards, next_values, terminated, truncated))
    torch.testing.assert_close(td_targets(*stored), n_step_advantages(*columns, 0.9, n).flatten())


@pytest.mark.parametrize("prioritized", [False, True])
@pytest.mark.parametrize(("lengths", "capacity"), [((1, 2), 60), ((3, 30), 60), ((1, 9), 15)])
def test_frames_stored_once_come_back_as_the_stacks_that_were_seen(prioritized, lengths, capacity):
    task, random = task_of(lambda: Film(lengths)), np.random.default_rng(0)
    arena, replay = Arena(task), Replay(capacity, 3, task.stacks_frames, prioritized)
    seen = []
    for _ in range(20):
        steps = arena.collect(stay, 5, envs=3)
        # The action doubles as the transition's number.
        numbers = np.arange(len(seen), len(seen) + 15).reshape(5, 3)
        seen += zip(np.concatenate(steps.observations), np.concatenate(steps.next_observations), strict=True)
        replay.add(steps._replace(actions=numbers), 1, 1)
        batch, _ = replay.sample(100, random)
        assert batch.observations.shape == (100, 4, 84, 84)
        for number, before, after in zip(batch.actions, batch.observations, batch.next_observations, strict=True):
            assert np.array_equal(before, seen[number][0]) and np.array_equal(after, seen[number][1])
    assert replay.frames.ring.count <= arena.env_steps + arena.started


def test_priorities_are_drawn_in_proportion():
    priorities, slots = Priorities(5_000), np.array([0, 31, 32, 1_024, 4_999])
    priorities.set(np.arange(5_000), 1.0)
    priorities.set(np.arange(5_000), 0.0)
    priorities.set(slots, np.array([1.0, 2, 3, 4, 10]))
    counts = np.bincount(priorities.draw(40_000, np.random.default_rng(0)), minlength=5_000)
    assert counts[slots].sum() == 40_000
    assert counts[slots] / 40_000 == pytest.approx([0.05, 0.1, 0.15, 0.2, 0.5], abs=0.01)


@pytest.mark.parametrize("activation", ["relu", "tanh"])
@pytest.mark.parametrize("pixels", [False, True])
def test_a_network_has_the_outputs_and_gradients_of_plain_torch(activation, pixels):
    random = np.random.default_rng(0)
    x = random.integers(256, size=(5, 2, 40, 44), dtype=np.uint8) if pixels else random.standard_normal((5, 7), "f")
    network = Network(x.shape[1:], 3, PPO(hidden=[8, 6], activation=activation), random)
    network.weights += 0.001
    weights = network.weights.clone().requires_grad_()
    *parts, _ = network._split(weights)
    ours, plain = (x, torch.tensor(x) / 255) if pixels else (torch.tensor(x, requires_grad=True) for _ in range(2))
    expected = plain
    for stride in (4, 2, 1) if pixels else ():
        expected = torch.conv2d(expected, parts.pop(0).permute(0, 3, 1, 2), parts.pop(0), stride).relu()
    expected = expected.permute(0, 2, 3, 1).flatten(1) if pixels else expected
    while parts:
        expected = expected @ parts.pop(0) + parts.pop(0)
        expected = getattr(torch, activation)(expected) if parts else expected

    outputs = network(ours)
    for each in (outputs, expected):
        each.sin().sum().backward()
    close = {"rtol": 1e-3, "atol": 1e-3}
    torch.testing.assert_close(outputs, expected, **close)
    torch.testing.assert_close(torch.tensor(network.infer(x)), expected, **close)
    torch.testing.assert_close(network.gradient, weights.grad, **close)
    if not pixels:
        torch.testing.assert_close(ours.grad, plain.grad)
        each_row = network.infer_with(np.tile(network.weights.numpy(), (5, 1)), x)
        torch.testing.assert_close(torch.tensor(each_row), expected)


@pytest.mark.parametrize(("kind", "reference"), [("adam", torch.optim.Adam), ("rmsprop", torch.optim.RMSprop)])
def test_the_optimiser_takes_torch_s_steps(kind, reference):
    network = Network((3,), 2, PPO(hidden=[4]), np.random.default_rng(0))
    weights, ours = network.weights.clone(), Optimizer(network, kind, max_grad_norm=3)
    theirs = reference([weights], lr=0.01, eps=1e-5)
    for scale in (0.1, 5, 1):
        weights.grad = scale * torch.linspace(-1, scale, len(weights))
        network.gradient += weights.grad
        torch.nn.utils.clip_grad_norm_([weights], 3)
        theirs.step()
        ours.step(0.01)
    torch.testing.assert_close(network.weights, weights)
    assert not network.gradient.any()


def test_a_gaussian_policy_agrees_with_its_samples_and_with_torch():
    random = np.random.default_rng(0)
    policy = NetworkPolicy(Codec(spaces.Box(-1, 1, (1,)), spaces.Box(-1, 1, (2,))), PPO(), random)
    policy.network.weights[-2:] = torch.tensor([-1.0, 0.5])
    states = np.zeros((20_000, 1), np.float32)
    actions, outputs = torch.from_numpy(policy.act(states, random, 1)), policy.network(states)
    normal = torch.distributions.Normal(outputs, policy.network.free.exp())
    torch.testing.assert_close(policy.log_probs(outputs, actions), normal.log_prob(actions).sum(1))
    assert -policy.log_probs(outputs, actions).mean().item() == pytest.approx(
        policy.mean_entropy(outputs).item(), abs=0.03
    )


def test_running_moments_are_those_of_all_rows():
    rows, moments = np.random.default_rng(0).normal(1e4, [1, 5, 0], (50, 3)), Moments(3)
    for part in np.split(rows, [1, 8, 30]):
        moments.update(part)
    assert moments.mean == pytest.approx(rows.mean(0))
    assert moments.inverse_std == pytest.approx([*1 / rows.std(0)[:2], 1])


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(3, start=-1),
        spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[1, 0], [0, -2]]),
        spaces.MultiBinary(3),
        spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3, start=5)]),
        spaces.Box(-1, 7, (2, 2)),
        spaces.Box(0, 9, (2,), np.int32),
        spaces.Box(0, np.inf, (3,), np.float64),
    ],
    ids=str,
)
def test_actions_survive_the_round_trip_and_observations_become_rows(space):
    space.seed(0)
    codec, samples = Codec(space, space), [space.sample() for _ in range(20)]
    returned = codec.to_env(codec.from_env(samples))
    assert all(action in space for action in returned)
    np.testing.assert_allclose(np.array(returned), np.array(samples), atol=1e-5)
    policy = NetworkPolicy(codec, PPO(normalise_observations=False), np.random.default_rng(0))
    expected = [gymnasium.spaces.flatten(space, sample) for sample in samples]
    if not isinstance(space, spaces.MultiBinary):
        np.testing.assert_allclose(policy.features(codec.observations(samples)), expected, atol=1e-5)
