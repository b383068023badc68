"""Environments for testing the classic side."""

import gymnasium
import numpy as np
from gymnasium import spaces

from agentrl.classic.environments import Task as task_of  # noqa: F401


class Counter(gymnasium.Env):
    """Counts its steps in one array that it reuses, and pays 1 for each. The seed picks the episode's length."""

    observation_space, action_space = spaces.Box(0, 100, (1,)), spaces.Discrete(2)

    def __init__(self, lengths=(2, 3), reward=1.0):
        self.lengths, self.reward, self.count = lengths, reward, np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count[:], self.length = 0, self.lengths[(seed or 0) % len(self.lengths)]
        return self.count, {}

    def step(self, action):
        self.count += 1
        return self.count, self.reward, self.count[0] >= self.length, False, {}


class Film(Counter):
    """Each frame is noise."""

    observation_space = spaces.Box(0, 255, (40, 50, 3), np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.frame(), {}

    def step(self, action):
        return self.frame(), *super().step(action)[1:]

    def frame(self):
        return self.np_random.integers(256, size=(40, 50, 3), dtype=np.uint8)


class Mixed(gymnasium.Env):
    observation_space = spaces.Dict(place=spaces.Box(-1, 1, (2,)), mode=spaces.Discrete(3))
    action_space = spaces.MultiDiscrete([2, 3])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return {"place": np.zeros(2, np.float32), "mode": 1}, {}

    def step(self, action):
        return {"place": np.ones(2, np.float32), "mode": 2}, float(list(action) == [1, 2]), True, False, {}


class Blinding(Counter):
    def step(self, action):
        return np.array([np.nan], np.float32), *super().step(action)[1:]


class Fragile(Counter):
    def step(self, action):
        self.reward = 1 / (2 - int(self.count[0]))
        return super().step(action)


class Misshapen(Counter):
    observation_space = spaces.Box(0, 100, (3,))


class Dated(Counter):
    def step(self, action):
        return self.count, 1.0, False, {}
