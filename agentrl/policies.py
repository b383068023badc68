"""Policies that need no model: the two ends of the scale on which an agent is judged."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from agentrl.episodes import Game
from agentrl_envs import AsText, UsageError, format_call


class Expert:
    """Plays what the environment's own `expert()` method says."""

    def replies(self, games: Sequence[Game]) -> Iterator[tuple[Game, str]]:
        for game in games:
            while not game.over:
                player = game.env if isinstance(game.env, AsText) else game.env.unwrapped
                if not hasattr(player, "expert"):
                    raise UsageError(f"{type(player).__name__} has no expert() method.")
                yield game, player.expert()


class Random:
    """Picks a legal move, or calls any tool with words and numbers from the last observation."""

    def replies(self, games: Sequence[Game]) -> Iterator[tuple[Game, str]]:
        for game in games:
            random = game.episode.task.random()
            while not game.over:
                yield game, self._reply(game, random)

    def _reply(self, game: Game, random: np.random.Generator) -> str:
        def pick(options: Sequence[Any]) -> Any:
            return options[int(random.integers(len(options)))]

        words = re.findall(r"\w+", game.unread[-1]["content"]) or [""]
        if game.legal_replies or not game.tools:
            return pick(game.legal_replies or words)
        numbers = [int(word) for word in words if word.isdecimal()] or [0]
        by_type: dict[str, list[Any]] = {"integer": numbers, "number": numbers, "boolean": [False, True]}
        function = pick(game.tools)["function"]
        arguments = {
            name: pick(schema.get("enum") or by_type.get(str(schema.get("type")), words))
            for name, schema in function["parameters"].get("properties", {}).items()
        }
        return format_call(function["name"], **arguments)


SCRIPTED: dict[str, Expert | Random] = {"expert": Expert(), "random": Random()}
