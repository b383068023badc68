"""Scores of classic policies, on the same held-out seeds that language models get."""

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from statistics import fmean, stdev
from typing import Any

import numpy as np

from agentrl.classic.arena import Act, Arena, Episode
from agentrl.classic.environments import Task
from agentrl.classic.recipe import ClassicSetting
from agentrl.core.statistics import mean_interval, wilson_interval
from agentrl.episodes import scoring_tasks
from agentrl_envs.control import time_limit
from agentrl_envs.experts import expert_for
from agentrl_envs.planning import transition_table
from agentrl_envs.splits import Split

AT_ONCE, PIXELS_AT_ONCE = 100, 16
FIRST_LOOK = 10
MAX_LISTED_ACTIONS = 32


def score(policy: Any, task: Task, setting: ClassicSetting) -> dict[str, Any]:
    """`policy` is a trained one, or `expert` or `random`. The result is what `eval --json` prints."""
    with closing(Arena(task)) as arena:
        episodes = _play(arena, _player(policy, arena, setting), _seeds(setting.eval.split, setting.eval.episodes))
    summary = summarise(episodes)
    judged = [episode.success for episode in episodes if episode.success is not None]
    result = summary | {
        "ci95": list(wilson_interval(sum(judged), len(judged))) if judged else None,
        "return_ci95": mean_interval([episode.total_reward for episode in episodes]),
        "split": setting.eval.split,
    }
    if type(episodes[0].actions[0]) is int and task.codec.actions <= MAX_LISTED_ACTIONS:
        counts = Counter(action for episode in episodes for action in episode.actions)
        result["action_shares"] = [counts[action] / counts.total() for action in range(task.codec.actions)]
    return result | (
        _exact_returns(policy, task) if not isinstance(policy, str) and not setting.eval.temperature else {}
    )


def validate_against(
    bar: float | None, policy: Any, arena: Arena, setting: ClassicSetting, episodes: int
) -> tuple[float, float]:
    """The mean return of the first few validation episodes, and of all. If those fall short of `bar`, they are all."""
    act, seeds = _player(policy, arena, setting), _seeds("validation", episodes)
    returns = [episode.total_reward for episode in _play(arena, act, seeds[:FIRST_LOOK])]
    if bar is None or episodes <= FIRST_LOOK or fmean(returns) + 2 * stdev(returns) / math.sqrt(FIRST_LOOK) > bar:
        returns += [episode.total_reward for episode in _play(arena, act, seeds[FIRST_LOOK:])]
    return fmean(returns[:FIRST_LOOK]), fmean(returns)


def summarise(episodes: Sequence[Episode]) -> dict[str, Any]:
    judged = [episode.success for episode in episodes if episode.success is not None]
    return {
        "episodes": len(episodes),
        "success_rate": fmean(judged) if judged else None,
        "mean_return": fmean(episode.total_reward for episode in episodes) if episodes else None,
        "mean_turns": fmean(len(episode.actions) for episode in episodes) if episodes else None,
        "truncated_episodes": sum(episode.truncated for episode in episodes),
    }


def scripted(name: str, arena: Arena, random: np.random.Generator) -> Act:
    env, codec = arena.task.example, arena.task.codec
    if name == "expert":
        expert = expert_for(env)
        return lambda _, lanes: codec.from_env([expert(arena.envs[lane].unwrapped) for lane in lanes])
    env.action_space.seed(int(random.integers(2**31)))
    return lambda _, lanes: codec.from_env([env.action_space.sample() for _ in lanes])


def _player(policy: Any, arena: Arena, setting: ClassicSetting) -> Act:
    # A stream apart from those of the run and of the environments.
    random = np.random.default_rng(setting.seed).spawn(1)[0]
    if isinstance(policy, str):
        return scripted(policy, arena, random)
    return lambda observations, _: policy.act(observations, random, setting.eval.temperature)


def _seeds(split: Split, count: int) -> list[int]:
    return [task.seed for task in scoring_tasks(split, count)]


def _play(arena: Arena, act: Act, seeds: list[int]) -> list[Episode]:
    """Every episode is played to its end, so that short ones are not favoured."""
    at_once = PIXELS_AT_ONCE if arena.task.codec.pixels else AT_ONCE
    arena.finished = []
    for start in range(0, len(seeds), at_once):
        arena.play(act, seeds[start : start + at_once])
    return arena.finished


def _exact_returns(policy: Any, task: Task) -> dict[str, float]:
    """From a table of transitions: what the greedy policy earns on average, and the most that any could."""
    table, limit = transition_table(task.example), time_limit(task.example)
    if not table or not limit or task.codec.categories != table.starts.shape:
        return {}
    actions = policy.act(np.arange(len(table.starts))[:, None], np.random.default_rng(0), 0)
    return {"expected_return": table.expected_return(limit, actions), "optimal_return": table.expected_return(limit)}
