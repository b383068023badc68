"""Several agents as one Gymnasium environment, so that the same code collects and scores their episodes."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Tuple, flatdim, flatten

from agentrl_envs.errors import UsageError


class Team(gymnasium.Env):
    """Takes a PettingZoo parallel environment. Observations, actions and rewards have an entry for each agent.

    An observation is flat, and ends in a 1 while its agent is in play. An absent agent sees zeros and earns nothing.
    """

    def __init__(self, game: Any) -> None:
        if hasattr(game, "agent_iter"):
            raise UsageError("Turn-based PettingZoo games are not supported. Name a parallel one: module:parallel_env.")
        self.game, self.agents = game, list(game.possible_agents)
        self._seen = [game.observation_space(agent) for agent in self.agents]
        self.observation_space = Tuple(Box(-np.inf, np.inf, (flatdim(space) + 1,)) for space in self._seen)
        self.action_space = Tuple(game.action_space(agent) for agent in self.agents)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        return self._observe(self.game.reset(seed=seed)[0], {}), {}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        chosen = {agent: own for agent, own in zip(self.agents, action, strict=True) if agent in self.game.agents}
        observations, rewards, terminated, truncated, _ = self.game.step(chosen)
        over = not self.game.agents
        cut_short = over and any(truncated[agent] and not terminated[agent] for agent in truncated)
        reward = np.array([rewards.get(agent, 0.0) for agent in self.agents])
        return self._observe(observations, terminated), reward, over and not cut_short, cut_short, {}

    def close(self) -> None:
        self.game.close()

    def _observe(self, observations: dict[Any, Any], terminated: dict[Any, bool]) -> tuple[np.ndarray, ...]:
        rows = tuple(np.zeros(space.shape, np.float32) for space in self.observation_space)  # type: ignore[attr-defined]
        for row, agent, space in zip(rows, self.agents, self._seen, strict=True):
            if agent in observations and not terminated.get(agent):
                row[:-1], row[-1] = flatten(space, observations[agent]), 1
        return rows
