"""Reads CSV, TSV, JSON, JSON Lines, Parquet, Excel and `datasets`. No cell's type is guessed."""

import csv
import datetime
import io
import json
import re
import sys
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import pandas

from agentrl_envs.errors import UsageError, describe, suggest
from agentrl_envs.tables import Table, is_hub_id, plain_name

MAX_BYTES = 2 * 2**30
HEADER_ROWS = 30
"""How far down the header may be."""
_JSON, _EXCEL = {".json", ".jsonl", ".ndjson"}, {".xlsx", ".xlsm", ".xls", ".ods"}
_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"
_NEXT_VALUE = re.compile(r"\S")


def read_table(source: str, names: Collection[str] = (), split: str = "train", part: str | None = None) -> Table:
    """`names` are likely columns, by which the header is known. `part` is a workbook's sheet or a dataset's subset."""
    path, wanted = Path(source), set(map(plain_name, names))
    suffix = path.suffix.lower()
    if not path.exists() and not is_hub_id(source):
        raise UsageError(f"{source} does not exist.")
    if path.is_file() and path.stat().st_size > MAX_BYTES:
        raise UsageError(f"{source} is larger than a task file may be ({MAX_BYTES // 2**30} GB).")
    try:
        if not path.is_file():
            table = _dataset(source, split, part)
        elif suffix == ".parquet":
            table = _numbered(source, pandas.read_parquet(path, dtype_backend="pyarrow"))
        elif suffix in _EXCEL:
            table = _workbook(source, wanted, part)
        else:
            text = _text(path)
            is_json = suffix in _JSON or re.match(r'\s*(\[\s*)?\{\s*"', text)
            table = _json(source, text) if is_json else _delimited(source, text, wanted)
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"Cannot read {source}: {describe(error).strip().splitlines()[0]}") from error
    if not len(table):
        raise UsageError(f"{source} has no rows.")
    return table


def _text(path: Path) -> str:
    with path.open("rb") as file:
        encoding = json.detect_encoding(file.read(4))
    try:
        return path.read_text(encoding)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}, line {line}: the text is not UTF-8. Save it as UTF-8 ('CSV UTF-8').") from None


def _delimited(source: str, text: str, wanted: set[str]) -> Table:
    csv.field_size_limit(sys.maxsize)
    start = text[:1_000_000]
    if not start.strip():
        raise UsageError(f"{source} is empty.")
    heads = {each: list(islice(csv.reader(io.StringIO(start), delimiter=each), HEADER_ROWS)) for each in _SEPARATORS}
    separator = max(heads, key=lambda each: _fit(heads[each], wanted))
    above = _header_row(heads[separator], wanted)
    header = heads[separator][above]
    # A list with one column has no separator, and its commas are text.
    separator = separator if len(header) > 1 else _NO_SEPARATOR
    dialect: dict[str, Any] = {"delimiter": separator, "skipinitialspace": any(cell[:1] == " " for cell in header[1:])}

    lines = io.StringIO(start)
    deque(islice(csv.reader(lines, **dialect), above), 0)
    body = text[lines.tell() :]
    # pandas would let a stray quote swallow the rows after it.
    if '"' in body and (line := _stray_quote(body, dialect)):
        if separator != "\t":
            raise UsageError(
                f"{source}, line {above + line}: a cell starts with a quote that does not close at its end."
            )
        dialect["quoting"] = csv.QUOTE_NONE
    too_long = f"has more cells than the header. A cell that holds {separator!r} needs quotes around it"
    try:
        # The extra column takes a separator at the end of a row.
        grid = pandas.read_csv(
            io.BytesIO(body.encode()),
            names=range(len(header) + 1),
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            **dialect,
        )
    except pandas.errors.ParserError as error:
        if not (row := re.search(r"fields in line (\d+)", str(error))):
            raise
        raise UsageError(f"{source}, row {above + int(row[1])}: it {too_long}.") from None
    grid.index += above + 1
    beyond = grid.pop(len(header)).str.strip() != ""
    Table(source, grid).refuse((index, f"it {too_long}") for index in beyond.to_numpy().nonzero()[0])
    return Table(source, _below_header(grid), separator=separator)


def _stray_quote(text: str, dialect: dict[str, Any]) -> int | None:
    reader, line = csv.reader(io.StringIO(text), strict=True, **dialect), 0
    with suppress(csv.Error):
        for _ in reader:
            line = reader.line_num
        return None
    return line + 1


def _fit(rows: Sequence[Sequence[str]], wanted: set[str]) -> tuple[int, int, int]:
    """How well rows that were cut at some separator look like a table."""
    header = rows[_header_row(rows, wanted)]
    alike = sum(len(row) == len(header) > 1 for row in rows)
    return len(wanted & set(map(plain_name, header))), alike, len(header)


def _header_row(rows: Sequence[Sequence[str]], wanted: set[str]) -> int:
    """The first row that has the most of the wanted names, or else the first full one. Titles come before it."""
    names = [len(wanted & set(map(plain_name, row))) for row in rows]
    if any(names):
        return names.index(max(names))
    # The corner above an index column may be empty.
    filled = [sum(bool(cell.strip()) for cell in row[1:]) + any(map(str.strip, row)) for row in rows]
    return filled.index(max(filled))


def _below_header(grid: pandas.DataFrame) -> pandas.DataFrame:
    """Without empty rows, repeats of the header, and columns that have no name."""
    header = [cell.replace("\ufeff", "").strip() for cell in grid.iloc[0]]
    trimmed = grid.apply(lambda column: column.str.strip().str.removeprefix("\ufeff"))
    rows = (trimmed != "").any(axis=1) & (trimmed != header).any(axis=1)
    return grid.loc[rows, [bool(name) for name in header]].set_axis(list(filter(None, header)), axis=1)


def _workbook(source: str, wanted: set[str], sheet: str | None) -> Table:
    with pandas.ExcelFile(source, engine="calamine") as book:
        if sheet is not None and sheet not in book.sheet_names:
            raise UsageError(f"{source} has no sheet '{sheet}'. {suggest(sheet, book.sheet_names)}")
        sheets = pandas.read_excel(book, [sheet] if sheet else None, header=None, dtype=object, na_filter=False)
    grids = {name: grid.map(_as_shown).astype(str) for name, grid in sheets.items() if not grid.empty}
    heads = {name: grid.head(HEADER_ROWS).to_numpy().tolist() for name, grid in grids.items()}
    fits = {name: _fit(rows, wanted)[0] for name, rows in heads.items()}
    best = [name for name, fit in fits.items() if fit == max(fits.values())]
    if len(best) != 1:
        advice = f"several sheets that could hold the tasks ({', '.join(best)}). Name one as env.part"
        raise UsageError(f"{source} has {advice if best else 'no rows'}.")
    grid = grids[best[0]]
    grid.index += 1
    return Table(source, _below_header(grid.iloc[_header_row(heads[best[0]], wanted) :]))


def _as_shown(cell: Any) -> str:
    if isinstance(cell, datetime.datetime):
        return str(cell).removesuffix(" 00:00:00")
    if isinstance(cell, float):
        # Excel keeps 15 digits, and an error such as #N/A arrives as NaN.
        return f"{cell:.15g}" if cell == cell else ""
    return str(cell).replace("\r\n", "\n")


def _json(source: str, text: str) -> Table:
    try:
        values = list(_json_values(text))
    except json.JSONDecodeError as error:
        raise UsageError(f"{source}, line {error.lineno}: invalid JSON ({error.msg}).") from None
    numbers, records, unit = [line for line, _ in values], [value for _, value in values], "line"
    if len(records) == 1 and (inner := _records_within(records[0])) is not None:
        numbers, records, unit = list(range(1, len(inner) + 1)), inner, "item"
    for number, record in zip(numbers, records, strict=True):
        if not isinstance(record, dict):
            raise UsageError(f"{source}, {unit} {number}: expected a JSON object, not {json.dumps(record):.60}.")
    keys = dict.fromkeys(key for record in records for key in record)
    columns = {key.strip(): [record.get(key) for record in records] for key in keys}
    return Table(source, pandas.DataFrame(columns, numbers, dtype=object), unit)


def _json_values(text: str) -> Iterator[tuple[int, Any]]:
    """Each top-level value and its line. Not by pandas, which would turn `007` into 7 and some strings into dates."""
    decode, line, start, end = json.JSONDecoder().raw_decode, 1, 0, 0
    while found := _NEXT_VALUE.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        value, end = decode(text, start)
        yield line, value


def _records_within(value: Any) -> list[Any] | None:
    """The rows of a list, of `{"data": [...]}`, or of an object of columns. None if `value` is itself one row."""
    if not isinstance(value, dict):
        return value if isinstance(value, list) else None
    lists = [each for each in value.values() if isinstance(each, list) and each and isinstance(each[0], dict)]
    if lists:
        return lists[0] if len(lists) == 1 and "role" not in lists[0][0] else None
    if value and all(isinstance(each, list | dict) for each in value.values()):
        return pandas.DataFrame(value, dtype=object).to_dict("records")
    return None


def _dataset(source: str, split: str, subset: str | None) -> Table:
    import datasets

    saved = any(Path(source, name).exists() for name in ("dataset_dict.json", "state.json"))
    data = datasets.load_from_disk(source) if saved else datasets.load_dataset(source, subset)
    if isinstance(data, dict):
        names = [name for name in ([split] if split == "train" else [split, "validation"]) if name in data]
        if not names and len(data) > 1:
            raise UsageError(f"{source} has no '{split}' split, only {', '.join(data)}.")
        data = data[(names or list(data))[0]]
    # A class label is stored as its number.
    labels = {name: kind.names for name, kind in data.features.items() if isinstance(kind, datasets.ClassLabel)}
    frame = data.with_format("arrow")[:].to_pandas(types_mapper=pandas.ArrowDtype)
    for name, names in labels.items():
        frame[name] = frame[name].astype(object).map(dict(enumerate(names)))
    return _numbered(source, frame)


def _numbered(source: str, frame: pandas.DataFrame) -> Table:
    return Table(source, frame.set_axis(range(1, len(frame) + 1)).rename(columns=lambda name: str(name).strip()))
