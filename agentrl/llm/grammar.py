"""Grammars of valid replies, compiled by llguidance."""

import json
import re
from functools import lru_cache
from typing import Any

import llguidance
import llguidance.hf

from agentrl.episodes import Game
from agentrl.llm.chat import ChatFormat
from agentrl_envs import UsageError

# One spelling of JSON, the one that chat templates render, so that whitespace is forced and not sampled.
_JSON_STYLE = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": ", "lenient": True}
# The parser follows each alternative that is spelled in tokens apart, and has a limit on how many.
_MAX_SPELLED_REPLIES = 500


class Grammars:
    """Makes the matcher that holds a reply to a game's legal moves, or to its tools' schemas."""

    def __init__(self, chat: ChatFormat, vocabulary_size: int) -> None:
        self._call_format = chat.call_format
        size = max(vocabulary_size, len(chat.tokenizer))
        self._tokenizer = llguidance.hf.from_tokenizer(chat.tokenizer, size, eos_token=chat.end_of_turn)
        self._special = {text: id for text, id in chat.control_tokens.items() if self._tokenizer.is_special_token(id)}
        self._spellings = re.compile(f"({'|'.join(map(re.escape, self._special)) or '(?!)'})")
        self._compile = lru_cache(maxsize=256)(self._compile)  # type: ignore[method-assign]

    def matcher(self, game: Game) -> llguidance.LLMatcher | None:
        """None if any text is a valid reply."""
        if game.legal_replies:
            return self._compile(self._moves(game.legal_replies)).deep_copy()
        if game.tools:
            return self._compile(self._calls(game.tools, game.max_calls, game.require_call)).deep_copy()
        return None

    def _moves(self, replies: list[str]) -> str:
        if len(replies) > _MAX_SPELLED_REPLIES:
            return "start: MOVE\nMOVE: " + " | ".join(map(_quote, replies))
        return "start: " + " | ".join(map(self._tokens, replies))

    def _calls(self, tools: list[dict[str, Any]], max_calls: int, require_call: bool) -> str:
        form = self._call_format
        more = f"({self._literal(form.between)} call){{0,{max_calls - 1}}}" if form.between and max_calls > 1 else ""
        rules = [
            "start: calls" if require_call else "start: calls | PROSE",
            f"calls: {self._literal(form.opening)} call {more} {self._literal(form.closing)}",
            "call: " + " | ".join(f"tool_{index}" for index in range(len(tools))),
        ]
        for index, function in enumerate(tool["function"] for tool in tools):
            schema = json.dumps({**_closed(function["parameters"]), "x-guidance": _JSON_STYLE})
            # The space before the arguments is left as text, since tokenizers join it to what follows.
            head = function["name"] + form.middle.rstrip()
            space = self._literal(form.middle.removeprefix(form.middle.rstrip()))
            rules.append(f"tool_{index}: {self._tokens(head)} {space} arguments_{index}")
            rules.append(f"arguments_{index}: %json {schema}")
        if not require_call:
            marker = re.match(r"\s*(<[^>]*>|.*)", form.opening, re.DOTALL)[1]  # type: ignore[index]
            rules += ["ANY: /(?s:.*)/", f"PROSE: /(?s:.+)/ & ~(ANY {_quote(marker)} ANY)"]
        return "\n".join(rules)

    def _tokens(self, text: str) -> str:
        """The usual spelling alone. As text, `price` could also start with `p` or `pr`, splitting its credit."""
        return " ".join(f"<[{token}]>" for token in self._tokenizer.tokenize_str(text)) or '""'

    def _literal(self, text: str) -> str:
        parts = filter(None, self._spellings.split(text))
        return " ".join(f"<[{self._special[part]}]>" if part in self._special else _quote(part) for part in parts)

    def _compile(self, lark: str) -> llguidance.LLMatcher:
        matcher = llguidance.LLMatcher(self._tokenizer, llguidance.LLMatcher.grammar_from_lark(lark), log_level=0)
        if matcher.is_error():
            cause = matcher.get_error().splitlines()[0]
            raise UsageError(f"The environment's actions make no grammar: {cause}. rollout.grammar=false needs none.")
        return matcher


def _closed(schema: Any) -> Any:
    """An object that lists its properties gets no others. JSON Schema would let the model invent any."""
    if isinstance(schema, list):
        return list(map(_closed, schema))
    if not isinstance(schema, dict):
        return schema
    lists_them = schema.get("type") == "object" and "properties" in schema
    return {**({"additionalProperties": False} if lists_them else {}), **{k: _closed(v) for k, v in schema.items()}}


def _quote(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
