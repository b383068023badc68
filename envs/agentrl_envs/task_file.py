"""The rows of a task file, split so that no held-out task is trained on."""

import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path

import numpy as np

from agentrl_envs.errors import UsageError
from agentrl_envs.prompts import USUAL_COLUMNS, as_text
from agentrl_envs.splits import FIRST_SEED, SHARE, Split, fingerprint
from agentrl_envs.tables import Row, Table

Source = str | Path | None


def _likely_identities(table: Table) -> Iterable[str]:
    """The usual prompt columns, so that an id cannot hide a duplicate. Where none varies, the whole row."""
    columns = [list(map(as_text, table.cells(name))) for name in filter(None, map(table.find, USUAL_COLUMNS))]
    if any(len(set(cells)) > 1 for cells in columns):
        return map("\x00".join, zip(*columns, strict=True))
    return map(repr, table.frame.itertuples(index=False, name=None))


class TaskFile:
    """Rows with the same `identities` are one task. Without `test_path`, their fingerprint alone picks their split.

    `test_share` instead holds out exactly that share, for a file that will not grow.
    """

    def __init__(
        self,
        path: Source,
        test_path: Source,
        identities: Callable[[Table], Iterable[str]] = _likely_identities,
        columns: Collection[str] = (),
        part: str | None = None,
        test_share: float | None = None,
    ) -> None:
        from agentrl_envs.table_formats import read_table

        if not path and not test_path:
            raise UsageError("Name the tasks: env.path for training, or env.test_path to score on all of a file.")
        given = {"train": path, "test": test_path}
        self.tables = {split: read_table(str(file), columns, split, part) for split, file in given.items() if file}
        marks = {
            split: np.fromiter(map(fingerprint, identities(table)), np.uint64) for split, table in self.tables.items()
        }
        # In the order of their fingerprints, rows are shuffled, and the same way in every run.
        self._rows = {split: np.argsort(each, kind="stable") for split, each in marks.items()}
        if path:
            self._divide(marks["train"][self._rows["train"]], marks.get("test"), test_share)
        for split, rows in self._rows.items():
            # Each task comes once before any duplicate does.
            own = marks[self._home(split)][rows]
            self._rows[split] = rows[np.argsort(np.arange(len(own)) - np.searchsorted(own, own), kind="stable")]
        self._marks = marks

    def count(self, split: str) -> int:
        if not len(self._rows.get(split, ())):
            if "train" not in self.tables:
                raise UsageError(f"There are no {split} tasks: they come from env.path, which is not set.")
            raise UsageError(
                f"{self.tables['train'].source} leaves no {split} tasks. It needs more tasks that differ from each "
                "other and from the held-out ones."
            )
        return len(self._rows[split])

    def draw(self, split: Split, seed: int) -> tuple[Table, int]:
        """Consecutive seeds take each row once before they take any again."""
        place = (seed - FIRST_SEED[split]) % self.count(split)
        return self.tables[self._home(split)], int(self._rows[split][place])

    def identity(self, split: Split, index: int) -> str:
        return f"{self._marks[self._home(split)][index]:016x}"

    def rows(self, split: Split) -> Iterator[Row]:
        places = (self.draw(split, FIRST_SEED[split] + number) for number in range(self.count(split)))
        return (table.row(index) for table, index in places)

    def _home(self, split: str) -> str:
        return split if split in self.tables else "train"

    def _divide(self, marks: np.ndarray, test_marks: np.ndarray | None, test_share: float | None) -> None:
        order = self._rows["train"]
        places = np.searchsorted(marks, marks) / len(marks) if test_share else marks / 2**64
        if test_marks is None:
            held_out = (places < (test_share or SHARE)) | (marks == marks[0])
            self._rows["test"] = order[held_out]
        elif (held_out := np.isin(marks, test_marks)).any():
            table = self.tables["train"]
            warnings.warn(
                f"{held_out.sum():,} rows of {table.source} (the first is {table.where(order[held_out].min())}) "
                "repeat held-out tasks, and are not trained on.",
                stacklevel=1,
            )
        order, marks, places = order[~held_out], marks[~held_out], places[~held_out]
        validation = (places >= 1 - SHARE) | (marks == marks[-1:])
        validation &= not validation.all()
        self._rows |= {"train": order[~validation], "validation": order[validation]}
