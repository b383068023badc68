"""`guess-number`: find a secret number from hints of higher and lower."""

from typing import Any

from agentrl_envs.puzzle import Puzzle
from agentrl_envs.splits import fingerprint

HIGHEST = 50
NUMBERS = tuple(str(number) for number in range(1, HIGHEST + 1))
SECRETS = [int(number) for number in sorted(NUMBERS, key=fingerprint)]


class GuessNumber(Puzzle):
    """Find a number from 1 to 50, told only higher or lower.

    There are too few tasks to hold any out. Any 50 consecutive seeds play each number once.
    """

    moves = NUMBERS
    rules = "Reply with one number. I will say if mine is higher or lower."

    def setup(self, seed: int, split: str) -> None:
        self._secret = SECRETS[seed % HIGHEST]
        self._low, self._high = 1, HIGHEST
        self._hint = f"Guess my number from 1 to {HIGHEST}."

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[str, dict[str, Any]]:
        observation, info = super().reset(seed=seed, options=options)
        return observation, {**info, "task_id": f"{fingerprint(str(self._secret)):x}"}

    def play(self, move: str) -> bool | None:
        guess = int(move)
        if guess == self._secret:
            self._hint = "Correct."
            return True
        if guess < self._secret:
            self._low, self._hint = max(self._low, guess + 1), f"Higher than {guess}."
        else:
            self._high, self._hint = min(self._high, guess - 1), f"Lower than {guess}."
        return None

    def view(self) -> str:
        return self._hint

    def expert(self) -> str:
        """The middle of the numbers that the hints still allow."""
        return str((self._low + self._high) // 2)
