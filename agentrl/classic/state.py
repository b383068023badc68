"""Saves and restores the attributes that objects name, as one safetensors file. Nothing is pickled."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from agentrl_envs import UsageError


class Stateful:
    saved: ClassVar[tuple[str, ...]] = ()
    """What changes in training, added to that of the base classes. These names are part of the run folder's format."""


def snapshot(root: Stateful) -> dict[str, Any]:
    """Arrays, which still share their memory with `root`, and plain values."""
    return {key: _plain(getattr(owner, name)) for key, owner, name in _leaves(root, "")}


def restore(root: Stateful, state: dict[str, Any]) -> None:
    for key, owner, name in _leaves(root, ""):
        live = getattr(owner, name)
        if isinstance(live, np.random.Generator):
            live.bit_generator.state = state[key]
        elif hasattr(live, "numpy"):
            # In place, since layers are views of a network's weights.
            live.numpy()[...] = state[key]
        else:
            setattr(owner, name, state[key])


def save(state: dict[str, Any], path: Path) -> None:
    arrays = {key: np.asarray(value, order="C") for key, value in state.items() if isinstance(value, np.ndarray)}
    values = json.dumps({key: value for key, value in state.items() if key not in arrays})
    # As an array, since safetensors limits the size of its metadata.
    save_file({**arrays, "json": np.frombuffer(values.encode(), np.uint8)}, path)


def load(root: Stateful, path: Path) -> None:
    try:
        with safe_open(path, "numpy") as file:
            arrays = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        restore(root, json.loads(arrays.pop("json").tobytes()) | arrays)
    except (OSError, SafetensorError, KeyError, ValueError) as error:
        raise UsageError(f"{path} is damaged, or does not fit this environment and recipe: {error}") from error


def _leaves(owner: Stateful, prefix: str) -> Iterator[tuple[str, Stateful, str]]:
    for name in (name for base in type(owner).__mro__ for name in vars(base).get("saved", ())):
        value = getattr(owner, name)
        parts = value if isinstance(value, dict) else dict(enumerate(value)) if isinstance(value, list) else {}
        if isinstance(value, Stateful):
            yield from _leaves(value, f"{prefix}{name}.")
        elif any(isinstance(part, Stateful) for part in parts.values()):
            for key, part in parts.items():
                yield from _leaves(part, f"{prefix}{name}.{key}.")
        else:
            yield prefix + name, owner, name


def _plain(value: Any) -> Any:
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    return value.numpy() if hasattr(value, "numpy") else value
