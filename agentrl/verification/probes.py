"""Environments so small that their answers can be worked out by hand."""

from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete
from gymnasium.wrappers import TimeLimit

GAMMA = 0.9
CHAIN_ACTION_VALUES = np.array([[0.3, 0.81], [0.9, 0], [0, 1]])
ENDLESS_VALUE = 0.2 / (1 - GAMMA)


class _FromTable(gymnasium.Env):
    P: ClassVar[dict[int, dict[int, list[tuple[float, int, float, bool]]]]]

    def __init__(self) -> None:
        self.observation_space, self.action_space = Discrete(len(self.P)), Discrete(len(self.P[0]))
        self.initial_state_distrib = np.full(len(self.P), 1 / len(self.P))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self.s = int(self.np_random.integers(len(self.P)))
        return self.s, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        ((_, self.s, reward, terminated),) = self.P[self.s][action]
        return self.s, reward, terminated, False, {"is_success": reward == 1}


class Chain(_FromTable):
    """The actions 1, 0, 1 lead to a reward of 1. The first state offers 0.3 at once, as bait."""

    P: ClassVar = {
        0: {0: [(1, 0, 0.3, True)], 1: [(1, 1, 0, False)]},
        1: {0: [(1, 2, 0, False)], 1: [(1, 1, 0, True)]},
        2: {0: [(1, 2, 0, True)], 1: [(1, 2, 1, True)]},
    }


class _Loop(_FromTable):
    P: ClassVar = {0: {0: [(1, 0, 0.2, False)], 1: [(1, 0, 0.2, False)]}}


def endless() -> gymnasium.Env:
    """Pays 0.2 a step for ever, but is cut off after two. Only a learner that bootstraps there finds its value."""
    return TimeLimit(_Loop(), 2)


class Aim(gymnasium.Env):
    """Shows -1 or 1. The best action is half of that, away from the middle of the range and from its ends."""

    observation_space, action_space = Box(-1, 1, (1,)), Box(-2, 3, (1,))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.shown = np.array([2 * self.np_random.integers(2) - 1], np.float32)
        return self.shown, {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        return self.shown, -(float(action[0] - self.shown[0] / 2) ** 2), True, False, {}


class Signal:
    """On PettingZoo's parallel API. One agent sees a bit and speaks. Both earn 1 if the other then names the bit."""

    possible_agents = ("speaker", "listener")

    def observation_space(self, agent: str) -> Discrete:
        return Discrete(3)

    def action_space(self, agent: str) -> Discrete:
        return Discrete(2)

    def reset(self, seed: int | None = None) -> tuple[dict[str, int], dict[str, Any]]:
        self.agents, self._spoken = list(self.possible_agents), False
        self._bit = int(np.random.default_rng(seed).integers(2))
        return {"speaker": self._bit, "listener": 2}, {}

    def step(self, actions: dict[str, int]) -> tuple[dict[str, Any], ...]:
        over, self._spoken = self._spoken, True
        self.agents = [] if over else self.agents
        outcome = float(over and actions["listener"] == self._bit), over, False, None
        shared = [dict.fromkeys(self.possible_agents, value) for value in outcome]
        return {"speaker": self._bit, "listener": actions["speaker"]}, *shared

    def close(self) -> None:
        pass
