"""What imitation learns from: the episodes of an environment's expert, or a file of chats."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import numpy as np

from agentrl.episodes import Episode, Game, Task, play
from agentrl.policies import Expert
from agentrl.recipe import Cloning, Setting
from agentrl_envs import UsageError
from agentrl_envs.calls import Message, action_of, read_messages, read_tools, said_by_user
from agentrl_envs.splits import fingerprint, held_out_prompts


@dataclass(frozen=True)
class Move:
    seen: list[Message]
    """The messages since the last move."""
    action: str
    taught: bool = True


@dataclass(frozen=True)
class Demonstration:
    source: str
    tools: list[dict[str, Any]]
    moves: list[Move] = field(default_factory=list)


def watch_expert(setting: Setting, tasks: Sequence[Task]) -> tuple[list[Episode], list[Demonstration]]:
    """An episode that failed has no moves."""
    shown: dict[Task, Demonstration] = {}

    class Watched(Expert):
        def replies(self, game: Game) -> Iterator[str]:
            demonstration = shown[game.episode.task] = Demonstration("An episode of the expert's", game.tools)
            for action in super().replies(game):
                demonstration.moves.append(Move(game.unread, action))
                yield action

    rollout = setting.rollout
    episodes = play(setting.env.factory(), Watched(), tasks, rollout.max_turns, rollout.at_once, rollout.concurrency)
    return episodes, [Demonstration("", []) if each.failure else shown[each.task] for each in episodes]


def read_chats(cloning: Cloning, setting: Setting, game: Game) -> list[Demonstration]:
    """The file's chats, but for those of held-out tasks. One without tools or a system prompt gets those of `game`."""
    from agentrl_envs.table_formats import read_table

    table = read_table(str(cloning.path), ["messages"])
    tools = table.cells("tools") if table.find("tools") else [None] * len(table)
    own_tasks = setting.env.model_extra and setting.env.model_extra.get("path") == cloning.path
    chats, problems = [], []
    for index, cell in enumerate(table.cells("messages")):
        try:
            messages = read_messages(cell)
            if game.episode.system and messages[0]["role"] != "system" and not own_tasks:
                messages.insert(0, {"role": "system", "content": game.episode.system})
            offered = read_tools(tools[index]) if table.find("tools") else game.tools
            chats.append(Demonstration(f"{table.source}, {table.where(index)}", offered, _moves(messages)))
        except ValueError as error:
            problems.append((index, str(error)))
    table.refuse(problems)

    splits = {"test", setting.eval.split} - {"train"}
    held_out = {_mark(said) for split in splits for said in held_out_prompts(setting.env.factory(), split)}
    kept = [chat for chat in chats if held_out.isdisjoint(_openings(chat))]
    if not kept:
        raise UsageError(f"Every chat in {table.source} is one of the held-out tasks, so none can be trained on.")
    if len(kept) < len(chats):
        warnings.warn(f"{len(chats) - len(kept):,} chats are held-out tasks, and are not trained on.", stacklevel=1)
    return [kept[index] for index in np.random.default_rng(setting.seed).permutation(len(kept))[: cloning.episodes]]


def _moves(messages: list[Message]) -> list[Move]:
    moves, seen = [], []
    for is_reply, group in groupby(messages, lambda message: message["role"] == "assistant"):
        if not is_reply:
            seen = list(group)
            continue
        first, *others = group
        if others or not seen:
            raise ValueError("each of the assistant's messages must follow a message of the user's or of a tool's")
        moves.append(Move(seen, action_of(first), first.get("weight", 1) != 0))
    if not any(move.taught for move in moves):
        raise ValueError("the chat has no assistant's message to learn from")
    return moves


def _openings(chat: Demonstration) -> Iterator[int]:
    said: tuple[str, ...] = ()
    for move in chat.moves:
        said += said_by_user(move.seen)
        yield _mark(said)


def _mark(said: tuple[str, ...]) -> int:
    return fingerprint("\x00".join(said))
