"""Plays environments side by side, for every classic learner and for scoring."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from agentrl.classic.environments import Task
from agentrl.classic.state import Stateful
from agentrl.episodes import cause_of, training_seed
from agentrl_envs import UsageError
from agentrl_envs.control import succeeded

Act = Callable[[np.ndarray, Sequence[int]], np.ndarray]
"""From observations, and the number of each one's environment, to actions."""


class Steps(NamedTuple):
    """Time-major, `[T, envs, ...]`. A next observation is the one that the step led to, never a new episode's first."""

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    next_observations: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray


@dataclass(slots=True)
class Episode:
    seed: int
    actions: list[Any] = field(default_factory=list)
    total_reward: Any = 0.0
    """For a team, an entry for each agent while it is in play, and then their mean."""
    truncated: bool = False
    success: bool | None = None


class Arena(Stateful):
    """Each episode has a seed of its own, so a checkpoint restores one in play by repeating its actions."""

    saved = ("env_steps", "started", "in_play")

    def __init__(self, task: Task, seed: int = 0) -> None:
        self.task, self._seed = task, seed
        self.envs: list[gymnasium.Env] = []
        self.env_steps = self.started = 0
        self.finished: list[Episode] = []
        """For the caller to read and clear."""
        self._episodes: dict[int, Episode] = {}
        self._observations: np.ndarray | None = None

    def new_seeds(self, count: int) -> list[int]:
        self.started += count
        return [training_seed(self._seed, number) for number in range(self.started - count, self.started)]

    def collect(self, act: Act, steps: int, envs: int) -> Steps:
        """Go on from where the last call stopped. An environment whose episode ends starts another at once."""
        lanes, rows = range(envs), []
        observations = self._start(lanes, self.new_seeds(envs)) if self._observations is None else self._observations
        for _ in range(steps):
            actions = act(observations, lanes)
            rewards, next_observations, terminated, truncated, ended = self._step(lanes, actions)
            rows.append((observations, actions, rewards, next_observations, terminated, truncated))
            observations = next_observations
            if ended:
                observations = observations.copy()
                observations[ended] = self._start(ended, self.new_seeds(len(ended)))
        self._observations = observations
        return _stack(rows)

    def play(self, act: Act, seeds: Sequence[int], rows: list[Any] | None = None) -> list[Episode]:
        """One whole episode for each seed, in order."""
        lanes = np.arange(len(seeds))
        observations, self._observations = self._start(lanes.tolist(), seeds), None
        episodes = [self._episodes[lane] for lane in range(len(seeds))]
        while len(lanes):
            actions = act(observations, playing := lanes.tolist())
            rewards, next_observations, terminated, truncated, ended = self._step(playing, actions)
            if rows is not None:
                rows.append((lanes, Steps(observations, actions, rewards, next_observations, terminated, truncated)))
            observations = next_observations
            if ended:
                lanes, observations = np.delete(lanes, ended), np.delete(observations, ended, 0)
        return episodes

    def record(self, act: Act, episodes: int) -> tuple[Steps, np.ndarray]:
        """Whole episodes, one in each column, and a mask of the steps played. The rest count as terminated."""
        rows: list[tuple[np.ndarray, Steps]] = []
        self.play(act, self.new_seeds(episodes), rows)
        played = np.zeros((len(rows), episodes), bool)
        for time, (lanes, _) in enumerate(rows):
            played[time, lanes] = True
        columns = []
        for parts in zip(*(row for _, row in rows), strict=True):
            values = np.concatenate(parts)
            columns.append(np.zeros(played.shape + values.shape[1:], values.dtype))
            columns[-1][played] = values
        steps = Steps(*columns)
        return steps._replace(rewards=steps.rewards.astype(np.float32), terminated=steps.terminated | ~played), played

    def close(self) -> None:
        while self.envs:
            self.envs.pop().close()

    @property
    def in_play(self) -> list[Any]:
        lanes = range(0 if self._observations is None else len(self._observations))
        return [(self._episodes[lane].seed, self._episodes[lane].actions) for lane in lanes]

    @in_play.setter
    def in_play(self, episodes: list[Any]) -> None:
        env_steps, rows = self.env_steps, []
        for lane, (seed, actions) in enumerate(episodes):
            observations = self._start([lane], [seed])
            taken = np.array(actions)
            for action in taken.astype(np.float32) if taken.dtype.kind == "f" else taken:
                _, observations, _, _, ended = self._step([lane], action[None])
                # An environment that depends on more than its seed may end sooner this time.
                if ended:
                    observations = self._start([lane], [seed])
                    break
            rows.append(observations)
        self.env_steps, self.finished, self._observations = env_steps, [], np.concatenate(rows) if rows else None

    def _start(self, lanes: Sequence[int], seeds: Sequence[int]) -> np.ndarray:
        self.envs += [self.task.make() for _ in range(lanes[-1] + 1 - len(self.envs))]
        self._episodes.update(zip(lanes, map(Episode, seeds), strict=True))
        try:
            observations = [self.envs[lane].reset(seed=seed)[0] for lane, seed in zip(lanes, seeds, strict=True)]
        except Exception as error:
            raise UsageError(f"The environment failed to reset: {cause_of(error)}") from error
        return self._encode(observations)

    def _encode(self, observations: Sequence[Any]) -> np.ndarray:
        rows = self.task.codec.observations(observations)
        if rows.dtype.kind == "f" and not np.isfinite(rows).all():
            raise UsageError("The environment gave an observation that is not finite.")
        if rows.dtype.kind == "i" and ((rows < 0) | (rows >= self.task.codec.categories)).any():
            raise UsageError(f"The environment gave an observation outside {self.task.codec.observation_space}.")
        return rows

    def _step(self, lanes: Sequence[int], actions: np.ndarray) -> tuple[Any, np.ndarray, Any, Any, list[int]]:
        """The last item lists the positions, within `lanes`, whose episodes ended."""
        results, ended = [], []
        for lane, own, action in zip(lanes, actions.tolist(), self.task.codec.to_env(actions), strict=True):
            episode = self._episodes[lane]
            try:
                _, reward, terminated, truncated, info = result = self.envs[lane].step(action)
            except Exception as error:
                raise UsageError(f"The environment failed with seed {episode.seed}: {cause_of(error)}") from error
            results.append(result)
            episode.actions.append(own)
            episode.total_reward += reward
            if terminated or truncated:
                total = episode.total_reward
                episode.total_reward = float(total.mean() if isinstance(total, np.ndarray) else total)
                if not math.isfinite(episode.total_reward):
                    raise UsageError(f"The environment gave rewards that add up to {episode.total_reward}.")
                episode.truncated = not terminated
                episode.success = succeeded(self.envs[lane], episode.total_reward, terminated, info)
                self.finished.append(episode)
                ended.append(len(results) - 1)
        self.env_steps += len(results)
        observations, rewards, terminations, truncations, _ = zip(*results, strict=True)
        return rewards, self._encode(observations), terminations, truncations, ended


def _stack(rows: list[Any]) -> Steps:
    kinds = (None, None, np.float32, None, bool, bool)
    return Steps(*(np.array(column, kind) for column, kind in zip(zip(*rows, strict=True), kinds, strict=True)))
