"""Tool calls as text: `<tool_call>{"name": ..., "arguments": {...}}</tool_call>`."""

import json
import re
from dataclasses import dataclass
from typing import Any

OPEN, CLOSE = "<tool_call>", "</tool_call>"
_OPENING = re.compile(re.escape(OPEN) + r"\s*")


@dataclass(frozen=True)
class Call:
    """One call in a reply. If it could not be read, `error` says why."""

    name: str = ""
    arguments: Any = None
    error: str | None = None


def format_call(name: str, /, **arguments: Any) -> str:
    """The reply that calls one tool."""
    return OPEN + json.dumps({"name": name, "arguments": arguments}, ensure_ascii=False) + CLOSE


def parse_calls(reply: str) -> list[Call]:
    """The calls in a reply, up to the first unreadable one. Prose has none."""
    calls: list[Call] = []
    position = 0
    while opening := _OPENING.search(reply, position):
        try:
            # The JSON decides where a call ends, so a tag inside an argument stays text.
            body, position = json.JSONDecoder().raw_decode(reply, opening.end())
        except (ValueError, RecursionError):
            return [*calls, Call(error="the call is not valid JSON")]
        if not isinstance(body, dict) or not isinstance(body.get("name"), str):
            return [*calls, Call(error='a call is a JSON object with "name" and "arguments"')]
        calls.append(Call(body["name"], body.get("arguments", {})))
    return calls
