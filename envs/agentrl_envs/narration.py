"""The words for a Gymnasium task's rules, moves and observations."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, flatdim

from agentrl_envs.control import task_name
from agentrl_envs.errors import UsageError

MAX_NUMBERS = 256
MAX_MOVES = 500


@dataclass(frozen=True)
class Narration:
    rules: str
    moves: tuple[str, ...]
    """In the order of the task's actions."""
    describe: Callable[[Any], str]


def narrate(env: gymnasium.Env) -> Narration:
    # A wrapper may have changed what the observations and actions mean.
    spaces = [(each.observation_space, each.action_space) for each in (env, env.unwrapped)]
    narrator = _NARRATORS.get(task_name(env))
    return narrator(env.unwrapped) if narrator and spaces[0] == spaces[1] else _any_task(env)


def _frozen_lake(task: Any) -> Narration:
    rows = "\n".join(" ".join(cell.decode() for cell in row) for row in task.desc)
    slippery = any(0 < outcome[0] < 1 for actions in task.P.values() for outcome in actions[0])
    rules = f"Walk from S to G over the ice F, and avoid the holes H.{' You may slip sideways.' * slippery}\n{rows}"
    return Narration(rules, ("left", "down", "right", "up"), lambda state: _place(*divmod(state, task.ncol)))


def _cliff_walking(task: Any) -> Narration:
    rules = (
        "Walk to row 4, column 12 of a grid with 4 rows and 12 columns. A step costs 1. "
        "Columns 2 to 11 of row 4 are a cliff, which costs 100 and sends you back."
    )
    return Narration(rules, ("up", "right", "down", "left"), lambda state: _place(*divmod(state, task.shape[1])))


def _taxi(task: Any) -> Narration:
    def describe(state: int) -> str:
        row, column, passenger, destination = task.decode(state)
        return f"taxi: {_place(row, column)}; passenger: {[*'RGYB', 'aboard'][passenger]}; goal: {'RGYB'[destination]}"

    rows = "\n".join(b"".join(row).decode() for row in task.desc)
    rules = f"Pick the passenger up and drop them off at their goal. A | is a wall.\n{rows}"
    return Narration(rules, ("down", "up", "right", "left", "pickup", "dropoff"), describe)


def _blackjack(task: Any) -> Narration:
    def describe(hand: tuple[int, int, int]) -> str:
        total, dealer, soft = hand
        return f"you: {'soft ' * soft}{total}; dealer: {'ace' if dealer == 1 else dealer}"

    rules = "Blackjack: get closer to 21 than the dealer, without going over. A soft total counts an ace as 11."
    return Narration(rules, ("stick", "hit"), describe)


def _cart_pole(task: Any) -> Narration:
    rules = "Push a cart to keep its pole within 0.21 of upright, and the cart within 2.4 of the middle. Right is +."
    return Narration(
        rules, ("left", "right"), lambda state: "cart {:+.2f} speed {:+.2f} angle {:+.3f} spin {:+.2f}".format(*state)
    )


def _any_task(env: Any) -> Narration:
    numbers = flatdim(env.observation_space) if isinstance(env.observation_space, Box) else 0
    if numbers > MAX_NUMBERS or env.action_space.n > MAX_MOVES:
        raise UsageError(
            f"{task_name(env)} is too large to put into words: an observation may have {MAX_NUMBERS} numbers, "
            f"and there may be {MAX_MOVES} actions. A recipe without a model trains a classic agent on it."
        )
    moves = tuple(str(index) for index in range(env.action_space.n))
    return Narration(f"Play {task_name(env)}, and collect as much reward as you can.", moves, _numbers)


def _numbers(value: Any) -> str:
    if isinstance(value, dict):
        return "; ".join(f"{key}: {_numbers(item)}" for key, item in value.items())
    if isinstance(value, tuple):
        return "; ".join(map(_numbers, value))
    return " ".join(f"{item:.3g}" if isinstance(item, float) else str(item) for item in np.ravel(value).tolist())


def _place(row: int, column: int) -> str:
    return f"row {row + 1}, column {column + 1}"


_NARRATORS = {
    "FrozenLake": _frozen_lake,
    "FrozenLake8x8": _frozen_lake,
    "CliffWalking": _cliff_walking,
    "CliffWalkingSlippery": _cliff_walking,
    "Taxi": _taxi,
    "Blackjack": _blackjack,
    "CartPole": _cart_pole,
}
