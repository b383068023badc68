"""Policies that need no model: the two ends of the scale on which an agent is judged."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from agentrl.episodes import Game, Solo
from agentrl_envs import format_call
from agentrl_envs.bridge import expert_reply


class Expert(Solo):
    """Plays what the environment's own `expert()` method says."""

    def replies(self, game: Game) -> Iterator[str]:
        while True:
            yield expert_reply(game.env)


class Random(Solo):
    """Picks a legal move, or calls any tool with words and numbers from the last observation."""

    def replies(self, game: Game) -> Iterator[str]:
        random = game.episode.task.random()

        def pick(options: Sequence[Any]) -> Any:
            return options[int(random.integers(len(options)))]

        while True:
            words = re.findall(r"\w+", game.unread[-1]["content"]) or [""]
            if game.legal_replies or not game.tools:
                yield pick(game.legal_replies or words)
                continue
            numbers = [int(word) for word in words if word.isdecimal() and len(word) < 100] or [0]
            by_type: dict[str, list[Any]] = {"integer": numbers, "number": numbers, "boolean": [False, True]}
            function = pick(game.tools)["function"]
            arguments = {
                name: pick(schema.get("enum") or by_type.get(str(schema.get("type")), words))
                for name, schema in function["parameters"].get("properties", {}).items()
            }
            yield format_call(function["name"], **arguments)


SCRIPTED: dict[str, Solo] = {"expert": Expert(), "random": Random()}
