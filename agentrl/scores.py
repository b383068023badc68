"""Scores of episodes."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from agentrl.core.statistics import wilson_interval
from agentrl.episodes import Episode, Split
from agentrl_envs import UsageError


def summarise(played: Sequence[Episode]) -> dict[str, Any]:
    """Means over episodes, in which a short one counts as much as a long one. Failed ones are only counted."""
    episodes = [episode for episode in played if not episode.failure]
    turns = [turn for episode in episodes for turn in episode.turns]
    return {
        "episodes": len(episodes),
        "success_rate": _mean([episode.success for episode in episodes]),
        "mean_return": _mean([episode.total_reward for episode in episodes]),
        "mean_turns": _mean([len(episode.turns) for episode in episodes]),
        "invalid_actions": _mean([turn.invalid for turn in turns]),
        "tool_errors": sum(turn.tool_errors for turn in turns),
        "truncated_episodes": sum(episode.truncated for episode in episodes),
        "failed_episodes": len(played) - len(episodes),
    }


def score(played: Sequence[Episode], split: Split, grammar: bool) -> dict[str, Any]:
    """The result of an evaluation, as `eval --json` prints it."""
    failures = [episode.failure for episode in played if episode.failure]
    if len(failures) == len(played):
        raise UsageError(f"The environment failed in every episode: {failures[0]}")
    summary = summarise(played)
    successes = sum(episode.success for episode in played if not episode.failure)
    return summary | {
        "ci95": list(wilson_interval(successes, summary["episodes"])),
        "out_of_context": sum(episode.out_of_context for episode in played),
        "first_failure": failures[0] if failures else None,
        "split": split,
        "grammar": grammar,
    }


def _mean(values: Sequence[float]) -> float | None:
    return fmean(values) if values else None
