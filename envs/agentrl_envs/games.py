"""Small games for classic agents."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete


class RockPaperScissors(gymnasium.Env):
    """Against an opponent that plays the best reply to the agent's moves so far.

    The agent sees nothing, so its policy is one distribution. Only the uniform one cannot be exploited.
    """

    # The agent's reward, by its move and the opponent's: rock, paper, scissors.
    PAYOFFS = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]])

    def __init__(self, rounds: int = 100) -> None:
        self.observation_space, self.action_space = Discrete(1), Discrete(3)
        self._rounds = rounds

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        # The agent's total against each fixed reply. The fractions break ties.
        self._totals, self._round = self.np_random.random(3), 0
        self._uniform_moves = self.np_random.integers(3, size=self._rounds)
        return 0, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        reward = self.PAYOFFS[action, self._totals.argmin()]
        self._totals += self.PAYOFFS[action]
        self._round += 1
        return 0, float(reward), self._round >= self._rounds, False, {}

    def expert(self) -> int:
        return int(self._uniform_moves[self._round])


class Catch(gymnasium.Env):
    """From pixels: move a paddle under a ball that falls at a slant and bounces off the walls."""

    CELLS, CELL_PIXELS = 10, 12

    def __init__(self) -> None:
        side = self.CELLS * self.CELL_PIXELS
        self.observation_space, self.action_space = Box(0, 255, (side, side, 3), np.uint8), Discrete(3)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._row, self._paddle = 0, self.CELLS // 2
        self._start, self._slant = int(self.np_random.integers(self.CELLS)), int(self.np_random.integers(-1, 2))
        return self._draw(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        """0 moves left, 1 stays and 2 moves right. The paddle is three cells wide."""
        self._paddle = min(max(self._paddle + int(action) - 1, 1), self.CELLS - 2)
        self._row += 1
        if self._row < self.CELLS - 1:
            return self._draw(), 0.0, False, False, {}
        caught = abs(self._column(self._row) - self._paddle) <= 1
        return self._draw(), 1.0 if caught else -1.0, True, False, {"is_success": caught}

    def expert(self) -> int:
        return 1 + int(np.sign(self._column(self.CELLS - 1) - self._paddle))

    def _column(self, row: int) -> int:
        last = self.CELLS - 1
        return last - abs((self._start + self._slant * row) % (2 * last) - last)

    def _draw(self) -> np.ndarray:
        cells = np.zeros((self.CELLS, self.CELLS, 3), np.uint8)
        cells[-1, self._paddle - 1 : self._paddle + 2] = (80, 200, 255)
        cells[self._row, self._column(self._row)] = 255
        return cells.repeat(self.CELL_PIXELS, 0).repeat(self.CELL_PIXELS, 1)
