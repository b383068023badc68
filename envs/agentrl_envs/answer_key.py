"""The accepted answers of a task file's rows."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal

from agentrl_envs.calls import action_of
from agentrl_envs.errors import UsageError
from agentrl_envs.graders import Exact, Grader
from agentrl_envs.prompts import Prompt, as_text
from agentrl_envs.tables import Table
from agentrl_envs.task_file import TaskFile

Lists = Literal["any", "whole"] | None


class AnswerKey:
    """The graders check every answer when it is made."""

    def __init__(
        self, file: TaskFile, prompt: Prompt, column: str | None, lists: Lists, graders: Sequence[Grader]
    ) -> None:
        # Only graders that compare with the answer need to be told what a list means.
        self._lists = lists or (None if any(isinstance(each, Exact) for each in graders) else "whole")
        self._by_table: dict[int, list[tuple[str, ...]]] = {}
        for table in file.tables.values():
            rights = self._read(table, prompt, column)
            for grader in graders:
                grader.prepare(table, rights)
            self._by_table[id(table)] = rights or []
        self.longest = max((len(each) for rows in self._by_table.values() for row in rows for each in row), default=0)

    def of(self, table: Table, index: int) -> tuple[str, ...]:
        rows = self._by_table[id(table)]
        return rows[index] if rows else ()

    def _read(self, table: Table, prompt: Prompt, column: str | None) -> list[tuple[str, ...]] | None:
        if found := table.require(column, "It is env.answer.") if column else table.find("answer"):
            if found in prompt.used(table):
                raise UsageError(f"env.prompt would show the agent the answer's column, '{found}'.")
            texts = map(as_text, table.cells(found))
            return [self._spread(text, table) if text[:1] in ("[", "") else (text,) for text in texts]
        replies = prompt.replies(table)
        return [(action_of(reply).strip(),) if reply else () for reply in replies] if any(replies) else None

    def _spread(self, text: str, table: Table) -> tuple[str, ...]:
        items: Any = [text]
        with suppress(ValueError, RecursionError):
            parsed = json.loads(text)
            if self._lists == "any":
                items = parsed
            elif not self._lists and parsed and all(isinstance(each, str) for each in parsed):
                items = None
        if items is None:
            raise UsageError(
                f"{table.source} has lists as answers, such as {text:.60}. "
                "Set env.lists=any if each item is right, or env.lists=whole if the list is the answer."
            )
        return tuple(filter(None, map(as_text, items)))
