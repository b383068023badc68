"""From episodes' rewards to an advantage for each step. A step is a turn, or a sampled token."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from agentrl.core.baselines import subtract_baseline
from agentrl.core.returns import discounted_returns, gae_advantages, n_step_advantages
from agentrl.episodes import Episode
from agentrl.llm.trace import Trace
from agentrl.recipe import A2C, GRPO, PPO, Algorithm, Reinforce


@dataclass(frozen=True)
class Steps:
    """An episode as a sequence of steps. One that is left out has none."""

    states: list[int]
    """For each step, the position of the last token before it, which the critic reads."""
    ends_turn: list[bool]
    rewards: list[float]
    values: list[float]
    final_value: float
    truncated: bool
    step_of_choice: list[int]


@dataclass(frozen=True)
class Credit:
    advantages: list[float]
    targets: list[float]


def steps_of(episode: Episode, trace: Trace, algorithm: Algorithm) -> Steps:
    # Without a critic every token of a turn has the same return, so there is nothing finer than a turn.
    by_token = isinstance(algorithm, A2C | PPO) and algorithm.credit == "token"
    positions: list[list[int]] = [[] for _ in trace.reply_starts]
    for choice in trace.choices:
        positions[choice.turn].append(choice.position)
    states: list[int] = []
    ends_turn, rewards, step_of_choice = [], [], []
    for turn, start, sampled in zip(
        [] if episode.failure else episode.turns, trace.reply_starts, positions, strict=False
    ):
        later = [position - 1 for position in sampled[1:]] if by_token else []
        step_of_choice += [len(states) + index * by_token for index in range(len(sampled))]
        states += [start - 1, *later]
        ends_turn += [False] * len(later) + [True]
        rewards += [0.0] * len(later) + [turn.reward]
    values = [trace.values[state] if trace.values else 0.0 for state in states]
    return Steps(states, ends_turn, rewards, values, trace.final_value, episode.truncated, step_of_choice)


def assign_credit(episodes: list[Steps], algorithm: Algorithm, group: int, reward_scale: float = 1.0) -> list[Credit]:
    """`episodes` is the whole update, from all processes, with each task's group side by side.

    Rewards are divided by `reward_scale`, so values and advantages are in that unit.
    """
    lengths = torch.tensor([len(episode.states) for episode in episodes])
    if not lengths.any():
        return [Credit([], [])] * len(episodes)
    rewards = _columns([episode.rewards for episode in episodes]) / reward_scale
    values = _columns([episode.values for episode in episodes])
    ends_turn = _columns([episode.ends_turn for episode in episodes]).bool()
    time = torch.arange(len(rewards))[:, None]
    absent, last = time >= lengths, time == lengths - 1
    truncated = last & torch.tensor([episode.truncated for episode in episodes])
    terminated = (last & ~truncated) | absent
    next_values = torch.where(last, torch.tensor([episode.final_value for episode in episodes]), values.roll(-1, 0))

    def between_turns(factor: float) -> Tensor:
        return torch.where(ends_turn, torch.tensor(factor, dtype=rewards.dtype), 1.0)

    match algorithm:
        case GRPO():
            totals = rewards.sum(0).masked_fill(lengths == 0, torch.nan)
            advantages = subtract_baseline(totals.view(-1, group), "group_normalised").view(1, -1).expand_as(rewards)
        case Reinforce():
            returns = discounted_returns(rewards, terminated, truncated, algorithm.gamma).masked_fill(absent, torch.nan)
            advantages = subtract_baseline(returns.unflatten(1, (-1, group)), algorithm.baseline).flatten(1)
        case A2C():
            gamma = between_turns(algorithm.gamma)
            advantages = n_step_advantages(
                rewards, values, next_values, terminated, truncated, gamma, algorithm.n_steps
            )
        case PPO():
            gamma, lam = between_turns(algorithm.gamma), between_turns(algorithm.gae_lambda)
            advantages = gae_advantages(rewards, values, next_values, terminated, truncated, gamma, lam)
    targets = advantages + values
    return [
        Credit(advantages[:length, index].tolist(), targets[:length, index].tolist())
        for index, length in enumerate(lengths.tolist())
    ]


def _columns(rows: list[list[float]] | list[list[bool]]) -> Tensor:
    return pad_sequence([torch.tensor(row, dtype=torch.float64) for row in rows])
