"""Questions about a database, each with a query that answers it."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path
from random import Random

from agentrl_envs.errors import ToolError, UsageError
from agentrl_envs.splits import split_of
from agentrl_envs.sql_database import SURVEY_SECONDS, Column, Link, Row, Table, literal, quote, run, singular, words

MAX_SQL_CHARACTERS = 400
MAX_ROWS = 20
DRAFTS = 2_000
RUNS = 60
# A fraction of SQLite's speed, so that slower right queries finish too. Unlike a clock, it repeats exactly.
STEPS_PER_SECOND = 5_000_000

LISTS = [
    "What is the {what} of each {row}{whose}?",
    "List the {what} of every {row}{whose}.",
    "Give me the {what} of the {rows}{whose}.",
    "For each {row}{whose}, show only the {what}.",
]
COUNTS = [
    "How many {rows} are there{whose}?",
    "Count the {rows}{whose}.",
    "What is the number of {rows}{whose}?",
    "Find the number of {rows}{whose}.",
]
STATISTICS = [
    "What is the {what} of the {rows}{whose}?",
    "Find the {what} over all {rows}{whose}.",
    "Among the {rows}{whose}, what is the {what}?",
    "Work out the {what} of all {rows}{whose}.",
]
GROUPS = [
    "Group the {rows}{whose} by {group}. Give each {group} with its {what}.",
    "For each {group} among the {rows}{whose}, show the {group} and the {what}.",
    "Break down the {rows}{whose} by {group}: list each {group} and its {what}.",
    "Using the {rows}{whose}, report each {group} together with its {what}.",
]
FUNCTIONS = {"SUM": "total", "AVG": "average", "MIN": "minimum", "MAX": "maximum"}
NOT_A_QUANTITY = re.compile(r"id$|\b(key|code|no|number|zip|phone|year|month|date|at|timestamp)$")


@dataclass(frozen=True)
class Question:
    text: str
    sql: str


@dataclass(frozen=True)
class Field:
    """A column as questions use it."""

    sql: str
    label: str
    column: Column
    is_quantity: bool

    @property
    def weight(self) -> float:
        """A column with few values makes few questions, which would repeat if it were drawn as often as others."""
        return math.sqrt(len(self.column.values))


@dataclass(frozen=True)
class Source:
    """Rows to ask about: a FROM clause, the fields that may be asked for, and those that may pick the rows."""

    sql: str
    noun: str
    outputs: list[Field]
    filters: list[Field]


Pattern = tuple[Callable[[Source, Random], Question | None], Source]


class Questions:
    """Draws look-ups, aggregates, joins and group-bys."""

    def __init__(self, path: Path, tables: list[Table], links: list[Link]) -> None:
        self._path, self._links = path, links
        self._nouns = _labels([table.name for table in tables], singular)
        plain = [
            Source(quote(table.name), self._nouns[table.name], fields, fields)
            for table in tables
            if (fields := self._fields(table))
        ]
        self._kinds: list[list[Pattern]] = [
            [(_look_up, source) for source in plain],
            [(_aggregate, source) for source in plain],
            [pattern for link in links for pattern in self._joins(link)],
            [(_group_by, source) for source in plain],
        ]

    def draw(self, random: Random, seed: int, split: str, seconds: float) -> tuple[Question, list[Row]]:
        """A question and its result, of the seed's kind or else of any other."""
        max_steps = min(int(seconds * STEPS_PER_SECOND) + 1, 2**31 - 1)
        for patterns in filter(None, [self._kinds[seed % 4], *random.sample(self._kinds, 4)]):
            weights = [sum(field.weight for field in source.filters) for _, source in patterns]
            drafts = (draft(source, random) for draft, source in random.choices(patterns, weights, k=DRAFTS))
            fitting = (q for q in drafts if q and len(q.sql) <= MAX_SQL_CHARACTERS and split_of(q.sql) == split)
            for question in islice(fitting, RUNS):
                if rows := self._fair_result(question.sql, max_steps):
                    return question, rows
        raise UsageError(
            f"{self._path} gives no question for the {split} split. It needs more data, or a higher env.query_seconds."
        )

    @lru_cache(maxsize=10_000)  # noqa: B019 (an instance is small, and lives as long as its file is in use)
    def _fair_result(self, sql: str, max_steps: int) -> list[Row]:
        """No rows if the result is long, easily guessed, or depends on a view of NULLs or of DISTINCT."""
        try:
            rows = run(self._path, sql, MAX_ROWS + 1, SURVEY_SECONDS, max_steps)[1]
        except ToolError:
            return []
        plain = all(
            isinstance(value, str | int | float) and 0 < len(str(value)) <= 200 for row in rows for value in row
        )
        answers = {row[-1] for row in rows}
        guessable = answers <= {0, 1} or (len(answers) == 1 and len(rows[0]) > 1)
        return rows if plain and not guessable and len(set(rows)) == len(rows) <= MAX_ROWS else []

    def _fields(self, table: Table, alias: str = "", owner: str = "", without: Sequence[str] = ()) -> list[Field]:
        keys = table.primary_key + [name for link in self._links if link.child is table for name in link.columns]
        labels = _labels([column.name for column in table.columns], words)
        return [
            Field(alias + quote(column.name), owner + labels[column.name], column, _is_quantity(column, keys))
            for column in table.columns
            if len(column.values) > 1 and column.name.lower() not in map(str.lower, without)
        ]

    def _joins(self, link: Link) -> Iterator[Pattern]:
        noun, parent = self._nouns[link.child.name], self._nouns[link.parent.name]
        through = " and ".join(map(words, link.columns))
        owner = f"{parent}'s " if through == f"{parent} id" else f"linked (by {through}) {parent}'s "
        # The shared key is left out, since asking about it needs no join.
        near = self._fields(link.child, "a.", without=link.columns)
        far = self._fields(link.parent, "b.", owner, without=link.keys)
        on = " AND ".join(f"a.{quote(a)} = b.{quote(b)}" for a, b in zip(link.columns, link.keys, strict=True))
        child, joined = f"{quote(link.child.name)} a", f"JOIN {quote(link.parent.name)} b ON {on}"
        if far:
            by_parent = Source(f"{child} {joined}", noun, near, far)
            yield _aggregate, by_parent
            yield _look_up, by_parent
        if far and near:
            # A row without a parent gives NULL, which drops a question that the two sorts of join disagree on.
            yield _look_up, Source(f"{child} LEFT {joined}", noun, far, near)


def _look_up(source: Source, random: Random) -> Question | None:
    filters = [field for field in source.filters if not field.is_quantity]
    if not filters or not source.outputs:
        return None
    by, output = _pick(filters, random), _pick(source.outputs, random)
    if by is output:
        return None
    where, whose = _condition(by, random)
    return Question(_word(LISTS, source, whose, output.label, random), f"SELECT {output.sql} FROM {source.sql}{where}")


def _aggregate(source: Source, random: Random) -> Question | None:
    # In a join, even a unique value of the parent picks several rows.
    joined = source.filters is not source.outputs
    filters = [field for field in source.filters if field.column.repeats or field.is_quantity or joined]
    if not filters:
        return None
    by = _pick(filters, random)
    where, whose = _condition(by, random)
    sql, what = _statistic(source, [by], random)
    wordings = COUNTS if sql == "COUNT(*)" else STATISTICS
    return Question(_word(wordings, source, whose, what, random), f"SELECT {sql} FROM {source.sql}{where}")


def _group_by(source: Source, random: Random) -> Question | None:
    groups = [field for field in source.outputs if field.column.repeats and not field.is_quantity]
    if not groups:
        return None
    group = random.choice(groups)
    by = _pick([field for field in source.filters if field.column.repeats or field.is_quantity], random)
    # Questions about a whole table are few, so they must be rare or they would repeat.
    if by is group and random.random() > 0.05:
        return None
    where, whose = ("", "") if by is group else _condition(by, random)
    sql, what = _statistic(source, [], random)
    return Question(
        _word(GROUPS, source, whose, what, random, group.label),
        f"SELECT {group.sql}, {sql} FROM {source.sql}{where} GROUP BY {group.sql}",
    )


def _pick(fields: list[Field], random: Random) -> Field:
    return random.choices(fields, [field.weight for field in fields])[0]


def _condition(field: Field, random: Random) -> tuple[str, str]:
    value = random.choice(field.column.values)
    sign, relation = random.choice([(">", "more than "), ("<", "less than ")]) if field.is_quantity else ("=", "")
    shown = f'"{value}"' if isinstance(value, str) else value
    return f" WHERE {field.sql} {sign} {literal(value)}", f" whose {field.label} is {relation}{shown}"


def _statistic(source: Source, without: list[Field], random: Random) -> tuple[str, str]:
    quantities = [field for field in source.outputs if field.is_quantity and field not in without]
    if not quantities or random.random() < 0.2:
        return "COUNT(*)", f"number of {_plural(source.noun)}"
    field, function = random.choice(quantities), random.choice(list(FUNCTIONS))
    adjective = "summed" if function == "SUM" and field.label.startswith("total") else FUNCTIONS[function]
    return f"{function}({field.sql})", f"{adjective} {field.label}"


def _word(wordings: list[str], source: Source, whose: str, what: str, random: Random, group: str = "") -> str:
    return random.choice(wordings).format(
        row=source.noun, rows=_plural(source.noun), whose=whose, what=what, group=group
    )


def _is_quantity(column: Column, keys: list[str]) -> bool:
    numeric = len(column.values) > 2 and not any(isinstance(value, str) for value in column.values)
    return numeric and column.name not in keys and not NOT_A_QUANTITY.search(words(column.name))


def _labels(names: list[str], phrase: Callable[[str], str]) -> dict[str, str]:
    """Names as plain words, except where two would then read the same."""
    phrases = [phrase(name) for name in names]
    return {
        name: each if phrases.count(each) == 1 else f"`{name}` entry" for name, each in zip(names, phrases, strict=True)
    }


def _plural(noun: str) -> str:
    return re.sub(r"(?<=[^aeiou])y$", "ie", noun) + ("es" if noun.endswith(("s", "x", "ch", "sh")) else "s")
