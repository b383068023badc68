"""A model behind an OpenAI-compatible server, as a policy."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress

from agentrl.episodes import Game, Solo
from agentrl_envs import ServiceUnavailable
from agentrl_envs.calls import Message, action_of, answered, exchange
from agentrl_envs.chat_server import ChatServer


class ServerPolicy(Solo):
    """Uses the server's own tool calling. A request that fails after its retries fails the episode."""

    def __init__(self, server: ChatServer, temperature: float, max_tokens: int | None) -> None:
        self._server, self._temperature, self._max_tokens = server, temperature, max_tokens

    def replies(self, game: Game) -> Iterator[str]:
        episode, messages = game.episode, list(map(_as_sent, game.unread))
        functions = {_allowed(tool["function"]["name"]): tool["function"] for tool in game.tools}
        tools = [{"type": "function", "function": {**each, "name": name}} for name, each in functions.items()]
        fields: Message = {"tools": tools or None, "temperature": self._temperature}
        fields |= {"parallel_tool_calls": False} if tools and game.max_calls == 1 else {}
        while True:
            try:
                completion = self._server.complete(messages, self._max_tokens, **fields)
                reply = completion.message
                calls = [_renamed(call, functions) for call in reply.get("tool_calls") or ()]
                said = action_of({**reply, "tool_calls": []}).rpartition("</think>")[2].strip()
                action = action_of({"content": said, "tool_calls": calls})
            except (ServiceUnavailable, ValueError, KeyError) as error:
                episode.failure = str(error)
                return
            episode.tokens = completion.tokens
            if completion.reply_tokens is not None:
                episode.reply_tokens = (episode.reply_tokens or 0) + completion.reply_tokens
            episode.cut_replies += completion.cut
            yield action
            if calls:
                messages += [
                    {**reply, "tool_calls": list(map(_well_formed, reply["tool_calls"]))},
                    *answered(reply, game.unread),
                ]
            else:
                messages += exchange(action, len(episode.turns), game.unread)


def _allowed(name: str) -> str:
    """OpenAI refuses names such as `math.hypot`."""
    return re.sub(r"[^a-zA-Z0-9_-]", "_", name)[:64]


def _renamed(call: Message, functions: dict[str, Message]) -> Message:
    function: Message = call["function"]
    return {**function, "name": functions.get(function["name"], function)["name"]}


def _well_formed(call: Message) -> Message:
    """Servers refuse a history with broken arguments, which would pass the model's mistake off as a failed request."""
    with suppress(ValueError, TypeError, KeyError):
        if isinstance(json.loads(call["function"]["arguments"]), dict):
            return call
    return {**call, "function": {**call["function"], "arguments": "{}"}}


def _as_sent(message: Message) -> Message:
    sent = {key: value for key, value in message.items() if key != "weight"}
    if "tool_calls" in sent:
        sent["tool_calls"] = [
            {**call, "function": {**call["function"], "arguments": json.dumps(call["function"]["arguments"])}}
            for call in sent["tool_calls"]
        ]
    return sent
