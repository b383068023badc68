"""From a row to the messages that open its episode."""

import json
import re
from typing import Any

from agentrl_envs.calls import Message, read_messages, said_by_user
from agentrl_envs.errors import UsageError
from agentrl_envs.tables import Row, Table

USUAL_COLUMNS = ("prompt", "question", "messages")
# Other braces, as in JSON, are text. Doubling makes text of these too.
_FIELD = re.compile(r"\{(\{[\w -]+\})\}|\{([^{}\n]+)\}")
_SURELY_A_NAME = re.compile(r"\w[\w -]*")


def as_text(cell: Any) -> str:
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False, default=str)
    return "" if cell is None else str(cell).strip()


class Prompt:
    """`given` is a column of text or of chat messages, a template over columns, or a list of message templates."""

    def __init__(self, given: str | list[Message] | None) -> None:
        self._templates: list[Message] = []
        if isinstance(given, list) or (given and "{" in given):
            try:
                self._templates = read_messages(given if isinstance(given, list) else [_from_user(given)])
            except ValueError as error:
                raise UsageError(f"env.prompt: {error}.") from None
            fields = (name for each in self._templates for _, name in _FIELD.findall(each["content"]) if name)
            self.columns = list(dict.fromkeys(fields))
        else:
            self.columns = [given] if given else list(USUAL_COLUMNS)

    def used(self, table: Table) -> list[str]:
        if self._templates:
            names = [name for name in self.columns if table.find(name) or _SURELY_A_NAME.fullmatch(name)]
            if not names:
                raise UsageError("env.prompt names no column. In a template, write a column as {name}.")
            return [table.require(name, "It is in env.prompt.") for name in names]
        found, advice = list(filter(None, map(table.find, self.columns))), "Name the prompt's column as env.prompt."
        if len(found) > 1:
            raise UsageError(f"{table.source} has both '{found[0]}' and '{found[1]}'. {advice}")
        return found or [table.require(self.columns[0], advice)]

    def identities(self, table: Table) -> list[str]:
        """For each row, the text that makes it the task it is. Rows that make no prompt are refused."""
        columns = [table.cells(name) for name in self.used(table)]
        if self._templates:
            texts = ["\x00".join(map(as_text, cells)).strip("\x00") for cells in zip(*columns, strict=True)]
        else:
            texts, problems = [], []
            for index, cell in enumerate(columns[0]):
                try:
                    texts.append("\x00".join(said_by_user(_chat(cell)[0])) if _is_chat(cell) else as_text(cell))
                except ValueError as error:
                    problems.append((index, str(error)))
            table.refuse(problems)
        table.refuse((index, "the prompt is empty") for index, text in enumerate(texts) if not text)
        return texts

    def render(self, row: Row) -> tuple[list[Message], Message | None]:
        """The opening messages, and the assistant's last message if the row's chat ends with one."""
        if self._templates:

            def fill(field: re.Match[str]) -> str:
                return field[1] or (as_text(row[field[2]]) if field[2] in row else field[0])

            return [{**each, "content": _FIELD.sub(fill, each["content"])} for each in self._templates], None
        cell = next(row[name] for name in self.columns if name in row)
        return _chat(cell) if _is_chat(cell) else ([_from_user(as_text(cell))], None)

    def replies(self, table: Table) -> list[Message | None]:
        cells = [] if self._templates else table.cells(self.used(table)[0])
        return [_chat(cell)[1] if _is_chat(cell) else None for cell in cells]


def _from_user(text: str) -> Message:
    return {"role": "user", "content": text}


def _is_chat(cell: Any) -> bool:
    if isinstance(cell, str):
        return cell[:1] == "[" and bool(re.match(r"""\[\s*\{\s*["'](role|content)["']""", cell))
    return isinstance(cell, list)


def _chat(cell: Any) -> tuple[list[Message], Message | None]:
    messages = read_messages(cell)
    reply = messages.pop() if messages[-1]["role"] == "assistant" else None
    if not messages or messages[-1]["role"] not in ("user", "tool"):
        raise ValueError("the chat has no message from the user for the agent to answer")
    return messages, reply
