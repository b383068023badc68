"""Writes that a crash cannot leave half done."""

import json
import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from agentrl_envs import UsageError


def write_text(path: Path, text: str) -> None:
    draft = path.with_name(f".{path.name}.partial")
    draft.write_text(text, encoding="utf-8", errors="replace")
    publish(draft, path)


def write_lines(path: Path, records: Iterable[dict[str, Any]]) -> None:
    write_text(path, "".join(json.dumps(record) + "\n" for record in records))


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot write to {path}: {error.strerror}.") from error
    if not os.access(path, os.W_OK):
        raise UsageError(f"Cannot write to {path}.")


def publish(draft: Path, path: Path) -> None:
    """Flush a finished file or folder to disk, then give it its name."""
    for file in filter(Path.is_file, [draft, *draft.rglob("*")]):
        with file.open("rb+") as handle:
            os.fsync(handle.fileno())
    # A rename cannot replace a folder, so the old one is moved aside first.
    old = path.with_name(f".{path.name}.old")
    if path.is_dir():
        shutil.rmtree(old, ignore_errors=True)
        path.rename(old)
    draft.replace(path)
    shutil.rmtree(old, ignore_errors=True)
