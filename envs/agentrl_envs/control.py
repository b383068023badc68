"""What a Gymnasium task leaves unsaid: when an episode must end, and what counts as success."""

from collections.abc import Mapping
from typing import Any

import gymnasium
from gymnasium.wrappers import TimeLimit

DEFAULT_TIME_LIMIT = 10_000
_TIME_LIMITS = {"CliffWalking": 200, "CliffWalkingSlippery": 200}


def task_name(env: gymnasium.Env) -> str:
    """`CartPole` for `CartPole-v1`."""
    return env.unwrapped.spec.name if env.unwrapped.spec else type(env.unwrapped).__name__


def has_classic_spaces(env: Any) -> bool:
    """Whether it says that its actions are anything but text. A text environment need not declare spaces."""
    space = getattr(env, "action_space", None)
    return space is not None and not isinstance(space, gymnasium.spaces.Text)


def is_atari(env: gymnasium.Env) -> bool:
    return type(env.unwrapped).__module__.startswith("ale_py.")


def time_limit(env: gymnasium.Env) -> int | None:
    return env.get_wrapper_attr("_max_episode_steps") if env.has_wrapper_attr("_max_episode_steps") else None


def with_time_limit(env: gymnasium.Env) -> gymnasium.Env:
    """Without one, a greedy policy that walks into a wall would never finish. The Atari emulator has its own."""
    if time_limit(env) or is_atari(env):
        return env
    return TimeLimit(env, _TIME_LIMITS.get(task_name(env), DEFAULT_TIME_LIMIT))


def succeeded(env: gymnasium.Env, total_reward: float, terminated: bool, info: Mapping[str, Any]) -> bool | None:
    """Of a finished episode. None where the task has no notion of success."""
    if "is_success" in info:
        return bool(info["is_success"])
    match task_name(env):
        case "Taxi" | "CliffWalking" | "CliffWalkingSlippery":
            return bool(terminated)
        case "CartPole":
            return not terminated
        case "Blackjack":
            return total_reward > 0
    threshold = getattr(env.unwrapped.spec, "reward_threshold", None)
    return None if threshold is None else total_reward >= threshold
