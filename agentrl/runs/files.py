"""Writes that a crash cannot leave half done."""

import os
import shutil
from pathlib import Path


def write_text(path: Path, text: str) -> None:
    draft = path.with_name(f".{path.name}.partial")
    draft.write_text(text, encoding="utf-8", errors="replace")
    publish(draft, path)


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
