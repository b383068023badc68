"""Reads a SQLite file, and only reads it, within limits of time and memory."""

import re
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from agentrl_envs.errors import ServiceUnavailable, ToolError

Row = tuple[Any, ...]

MAX_VALUE_BYTES = 100_000
MAX_RESULT_CHARACTERS = 1_000_000
SURVEY_SECONDS = 30.0
SAMPLE_SIZE = 2_000
READING_ACTIONS = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}
READING_PRAGMAS = {"table_info", "table_xinfo", "table_list", "foreign_key_list", "index_list", "data_version"}
# The first two can loop for many seconds without noticing an interrupt, and the last handles raw pointers.
REFUSED_FUNCTIONS = {"printf", "format", "fts3_tokenizer"}


@dataclass(frozen=True)
class Column:
    name: str
    values: list[str | int | float]
    """Some distinct ones, each short enough to appear in a question."""
    repeats: bool


@dataclass(frozen=True)
class Table:
    name: str
    columns: list[Column]
    primary_key: list[str]


@dataclass(frozen=True)
class Link:
    """A foreign key: a row of `child` has at most one row of `parent`."""

    child: Table
    columns: list[str]
    parent: Table
    keys: list[str]


def run(path: Path, sql: str, max_rows: int, seconds: float, max_steps: int = 0) -> tuple[list[str], list[Row]]:
    """The column names and first rows of a result, or a `ToolError`. `max_steps` counts SQLite's instructions."""
    with closing(_connect(path)) as connection, _time_limit(connection, seconds):
        connection.set_progress_handler(lambda: True, max_steps)
        try:
            cursor = connection.execute(sql)
            rows, size = [], 0
            for row in islice(cursor, max_rows):
                size += sum(len(value) for value in row if isinstance(value, str | bytes))
                if size > MAX_RESULT_CHARACTERS:
                    raise ToolError("the result is too big")
                rows.append(row)
        except (sqlite3.Error, ValueError, MemoryError) as error:
            overdue = str(error) == "interrupted"
            raise ToolError(f"the query took over {seconds:g} seconds" if overdue else str(error)) from error
        if cursor.description is None:
            raise ToolError("that is not a query")
        return [column[0] for column in cursor.description], rows


def _connect(path: Path) -> sqlite3.Connection:
    try:
        connection = sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, isolation_level=None)
    except sqlite3.Error as error:
        raise ServiceUnavailable(f"{path}: {error}") from error
    connection.text_factory = lambda raw: raw.decode(errors="replace")
    connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)
    connection.setlimit(sqlite3.SQLITE_LIMIT_LIKE_PATTERN_LENGTH, 200)
    connection.set_authorizer(_authorize)
    return connection


def _authorize(action: int, subject: str | None, detail: str | None, *_: str | None) -> int:
    if action == sqlite3.SQLITE_FUNCTION and detail in REFUSED_FUNCTIONS:
        return sqlite3.SQLITE_DENY
    if action in READING_ACTIONS or (action == sqlite3.SQLITE_PRAGMA and str(subject).lower() in READING_PRAGMAS):
        return sqlite3.SQLITE_OK
    # Opening a virtual table, such as json_each, compiles an update of the schema that is never run.
    harmless = action == sqlite3.SQLITE_UPDATE and subject == "sqlite_master"
    return sqlite3.SQLITE_IGNORE if harmless else sqlite3.SQLITE_DENY


@contextmanager
def _time_limit(connection: sqlite3.Connection, seconds: float) -> Iterator[None]:
    """A progress handler could do this, but it would make the query wait for Python's other threads."""
    done = threading.Event()

    def watch() -> None:
        while not done.wait(seconds):
            connection.interrupt()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()


@cache
def quote(name: str) -> str:
    """An identifier, in quotes if SQLite would misread it bare."""
    quoted = '"' + name.replace('"', '""') + '"'
    if re.fullmatch(r"\w+", name, re.ASCII):
        probe = f"WITH {quoted} AS (SELECT 'bare' AS {quoted}) SELECT {name}, {name}.{name} FROM {name}"
        with closing(sqlite3.connect(":memory:")) as connection, suppress(sqlite3.Error):
            if connection.execute(probe).fetchall() == [("bare", "bare")]:
                return name
    return quoted


def literal(value: str | int | float) -> str:
    return "'" + value.replace("'", "''") + "'" if isinstance(value, str) else repr(value)


def words(name: str) -> str:
    """`UnitPrice` and `unit_price` are both `unit price`."""
    return " ".join(re.sub(r"(?<=[a-z0-9])(?=[A-Z])|_", " ", name).lower().split()) or name


def singular(name: str) -> str:
    return re.sub(r"(?<=ss|ch|sh)es$|(?<=\w[^siu ])s$", "", re.sub(r"(?<=\w[^v])ies$", "y", words(name)))


def read_tables(path: Path) -> list[Table]:
    """The tables and views that can be read. Only tables are sampled, since a view may take any time."""
    listing = "SELECT name, type FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'"
    internal = {name for _, name, kind, *_ in _survey(path, "PRAGMA table_list") if kind == "shadow"}
    tables = []
    for name, kind in run(path, listing, SAMPLE_SIZE, SURVEY_SECONDS)[1]:
        fields = _survey(path, f"SELECT name, pk FROM pragma_table_xinfo({literal(name)}) WHERE hidden != 1")
        if fields and name not in internal:
            columns = [_sample(path, name, each) if kind == "table" else Column(each, [], False) for each, _ in fields]
            tables.append(Table(name, columns, [each for each, place in sorted(fields, key=lambda f: f[1]) if place]))
    return tables


def _sample(path: Path, table: str, column: str) -> Column:
    cells = f"SELECT {quote(column)} AS cell FROM {quote(table)}"
    short = "typeof(cell) != 'blob' AND length(cell) BETWEEN 1 AND 60 AND cell NOT IN (9e999, -9e999)"
    distinct = _survey(path, f"SELECT DISTINCT cell FROM ({cells} LIMIT 1000000) WHERE {short}")
    values = [value for (value,) in distinct if str(value).isprintable() and "```" not in str(value)]
    repeats = _survey(path, f"SELECT count(cell) >= 1.5 * count(DISTINCT cell) FROM ({cells} LIMIT 10000)")
    return Column(column, sorted(values, key=repr), repeats == [(1,)])


def read_links(path: Path, tables: list[Table]) -> list[Link]:
    """Each table's foreign keys: those it declares, or else those that its column names suggest."""
    links = (link for child in tables for link in list(_declared(path, child, tables)) or _inferred(child, tables))
    return [link for link in links if _has_one_parent(path, link)]


def _declared(path: Path, child: Table, tables: list[Table]) -> Iterator[Link]:
    parts = _survey(path, f'SELECT id, "table", "from", "to" FROM pragma_foreign_key_list({literal(child.name)})')
    for number in sorted({part[0] for part in parts}):
        _, names, columns, keys = zip(*(part for part in parts if part[0] == number), strict=True)
        for parent in tables:
            if parent.name.lower() == names[0].lower():
                yield Link(child, list(columns), parent, list(keys) if all(keys) else parent.primary_key)


def _inferred(child: Table, tables: list[Table]) -> Iterator[Link]:
    for parent in tables:
        noun = singular(parent.name)
        names = {f"{noun} id", f"{noun}id", f"{words(parent.name)} id"}
        keys = parent.primary_key or [key.name for key in parent.columns if words(key.name) in {"id", *names}][:1]
        if parent is not child and len(keys) == 1:
            names.add(f"{noun} {words(keys[0]).removeprefix(f'{noun} ')}")
            yield from (Link(child, [each.name], parent, keys) for each in child.columns if words(each.name) in names)


def _has_one_parent(path: Path, link: Link) -> bool:
    if len(link.keys) != len(link.columns):
        return False
    keys = [f"p.{quote(key)}" for key in link.keys]
    repeated = f"SELECT 1 FROM {quote(link.parent.name)} p GROUP BY {', '.join(keys)} HAVING count({keys[0]}) > 1"
    return _survey(path, f"SELECT EXISTS ({repeated})") == [(0,)]


def _survey(path: Path, sql: str) -> list[Row]:
    """No rows where the query fails, so that one broken view or unreadable column does not spoil the rest."""
    try:
        return run(path, sql, SAMPLE_SIZE, SURVEY_SECONDS)[1]
    except ToolError:
        return []
