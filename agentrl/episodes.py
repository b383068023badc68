"""The one loop that plays text episodes, for training and evaluation alike."""

import math
import traceback
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Literal, Protocol

import numpy as np

from agentrl_envs import AsText, UsageError
from agentrl_envs.control import has_classic_spaces
from agentrl_envs.errors import describe
from agentrl_envs.registry import EnvFactory

Message = dict[str, Any]
Split = Literal["train", "validation", "test"]

DEFAULT_MAX_TURNS = 100
# Each split has its own range of seeds, so even an environment that ignores the split is scored on unseen seeds.
SPLIT_SIZE = 1_000_000
_FIRST_SEED = {"test": 0, "validation": SPLIT_SIZE, "train": 2 * SPLIT_SIZE}
_TRAINING_SEEDS = 2**31 - _FIRST_SEED["train"]


@dataclass(frozen=True)
class Task:
    """What to play. `sample` seeds the policy's own choices, so an episode does not depend on its batch."""

    seed: int
    split: Split
    sample: tuple[int, ...] = (0,)

    def random(self) -> np.random.Generator:
        # As a spawn key, not more entropy: [seed, 0] would repeat the stream from which the environment draws its task.
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=self.sample))


def scoring_tasks(split: Split, count: int, seed: int = 0) -> list[Task]:
    """The same tasks for every run, so that scores can be compared."""
    return [Task(_FIRST_SEED[split] + index, split, (seed,)) for index in range(count)]


def training_tasks(seed: int, update: int, count: int, group: int) -> list[Task]:
    """`group` episodes of each of `count` tasks that no other update of this run plays."""
    seeds = [training_seed(seed, update * count + index) for index in range(count)]
    return [Task(task_seed, "train", (seed, member)) for task_seed in seeds for member in range(group)]


def training_seed(seed: int, number: int) -> int:
    """The environment's seed for a run's `number`-th task."""
    return _FIRST_SEED["train"] + (_offset(seed) + number) % _TRAINING_SEEDS


@cache
def _offset(seed: int) -> int:
    return int(np.random.default_rng(seed).integers(_TRAINING_SEEDS))


@dataclass(frozen=True)
class Turn:
    reply: str
    observation: str
    reward: float
    invalid: bool
    tool_errors: int


@dataclass
class Episode:
    task: Task
    system: str = ""
    prompt: str = ""
    turns: list[Turn] = field(default_factory=list)
    success: bool = False
    truncated: bool = False
    out_of_context: bool = False
    failure: str | None = None
    """Why the environment broke down. Such an episode is left out of training and of scores."""

    @property
    def total_reward(self) -> float:
        return sum(turn.reward for turn in self.turns)


class Game:
    """An episode in play: its environment, and what the policy must know to reply."""

    def __init__(self, make_env: EnvFactory, task: Task, max_turns: int | None) -> None:
        self.episode = Episode(task)
        self.over = False
        self.unread: list[Message] = []
        """The messages since the last reply."""
        self._closing = ExitStack()
        try:
            self.env = make_env()
            self._closing.callback(self.env.close)
            observation, info = self.env.reset(seed=task.seed, options={"split": task.split})
            if not isinstance(observation, str) and has_classic_spaces(self.env):
                self.env = AsText(self.env)
                observation, info = self.env.reset(seed=task.seed)
            self._max_turns = max_turns or (isinstance(self.env, AsText) and self.env.turn_limit) or DEFAULT_MAX_TURNS
            self.episode.system, self.episode.prompt = info.get("system", ""), _text(observation)
            self.tools: list[dict[str, Any]] = info.get("tools", [])
            self.require_call: bool = info.get("require_call", False)
            self.max_calls: int = info.get("max_calls", 1)
            self._read(observation, info)
            if self.episode.system:
                self.unread.insert(0, {"role": "system", "content": self.episode.system})
        except Exception as error:
            self._fail(error)

    def step(self, reply: str) -> None:
        illegal = self.legal_replies is not None and reply not in self.legal_replies
        try:
            observation, reward, terminated, truncated, info = self.env.step(reply)
            if not math.isfinite(reward):
                raise UsageError(f"The reward is {reward}.")
            invalid = bool(info.get("invalid", illegal))
            turn = Turn(reply, _text(observation), float(reward), invalid, info.get("tool_errors", 0))
            self._read(observation, info)
        except Exception as error:
            return self._fail(error)
        self.episode.turns.append(turn)
        self.episode.success = bool(info.get("is_success", False))
        self.episode.truncated = bool(truncated and not terminated)
        self.over = bool(terminated or truncated or len(self.episode.turns) >= self._max_turns)

    def truncate(self) -> None:
        """End the episode because the policy has no room for it."""
        self.over = self.episode.truncated = self.episode.out_of_context = True

    def close(self) -> None:
        try:
            self._closing.close()
        except Exception as error:
            # The episode itself went well, so it still counts.
            warnings.warn(f"The environment failed to clean up: {cause_of(error)}", stacklevel=1)

    def _read(self, observation: str, info: dict[str, Any]) -> None:
        actions = info.get("actions")
        self.legal_replies = None if actions is None else [_text(action) for action in actions] or None
        results = [{"role": "tool", **result} for result in info.get("tool_results", ())]
        self.unread = results or [{"role": "user", "content": observation}]

    def _fail(self, error: Exception) -> None:
        self.over = True
        self.episode.failure = cause_of(error)


class Policy(Protocol):
    def replies(self, games: Sequence[Game]) -> Iterator[tuple[Game, str]]:
        """Yield replies, in any order, until every game is over. Each is played before the next is asked for."""


def play(
    make_env: EnvFactory, policy: Policy, tasks: Sequence[Task], max_turns: int | None, at_once: int
) -> list[Episode]:
    """One episode of each task, in order. At most `at_once` are in play, which bounds memory."""
    episodes = []
    for start in range(0, len(tasks), at_once):
        with ExitStack() as closing:
            games = []
            for task in tasks[start : start + at_once]:
                games.append(Game(make_env, task, max_turns))
                closing.callback(games[-1].close)
            for game, reply in policy.replies(games):
                game.step(reply)
        episodes += [game.episode for game in games]
    return episodes


def cause_of(error: Exception) -> str:
    if isinstance(error, UsageError):
        return str(error)
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{describe(error)} ({Path(frame.filename).name}, line {frame.lineno})"


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise UsageError(f"A language model needs str observations and actions, but got {type(value).__name__}.")
    return value
