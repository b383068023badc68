"""From an `env.id` to a function that makes the environment."""

import importlib.util
import inspect
import pkgutil
import re
import sys
import zlib
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium
from gymnasium.wrappers import TimeLimit

from agentrl_envs.errors import UsageError, describe, import_extra, nearest, suggest
from agentrl_envs.games import Catch, RockPaperScissors
from agentrl_envs.particles import SpeakerListener, Spread
from agentrl_envs.shop import Shop

EnvFactory = Callable[[], gymnasium.Env[Any, Any]]

BUILT_IN: dict[str, type[gymnasium.Env[Any, Any]]] = {
    "shop": Shop,
    "rock-paper-scissors": RockPaperScissors,
    "catch": Catch,
    "speaker-listener": SpeakerListener,
    "spread": Spread,
}


def env_factory(id: str, **options: Any) -> EnvFactory:
    """`id` is a built-in name, a Gymnasium id, `module:Name` or `file.py:Name`; `options` go to its constructor."""
    if id in BUILT_IN:
        constructor: Any = BUILT_IN[id]
    elif id.rpartition(":")[2] in _gymnasium_ids(id):
        if id.startswith("ALE/") and options.get("obs_type") != "ram":
            # Frames are skipped later, by the wrapper that also removes their flicker.
            options = {"frameskip": 1, **options}
        return partial(gymnasium.make, id, disable_env_checker=True, **options)
    elif ":" in id:
        constructor = _load(id)
    elif id.endswith(".py"):
        raise UsageError(f"Name the environment's class too, as in {id}:Name.")
    else:
        near = nearest(id, [*BUILT_IN, *gymnasium.registry])
        raise UsageError(
            f"Unknown environment '{id}'. {suggest(id, [near] if near else BUILT_IN)} "
            "A Gymnasium id, module:Name or file.py:Name works too."
        )
    parameters = inspect.signature(constructor).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    if "max_episode_steps" in options.keys() - parameters.keys() and (id in BUILT_IN or not takes_any):
        limit = options.pop("max_episode_steps")
        make = env_factory(id, **options)
        return lambda: TimeLimit(make(), limit)
    if not takes_any:
        for option in options.keys() - parameters.keys():
            raise UsageError(f"Unknown key 'env.{option}' for {id}. {suggest(option, parameters, 'env.')}")
    return partial(constructor, **options)


def _gymnasium_ids(id: str) -> list[str]:
    if re.fullmatch(r"ALE/.*|\w+NoFrameskip-v\d", id):
        import_extra("ale_py", "atari")
    # Gymnasium reads `module:Name-v0` as an id that importing the module registers.
    source, _, name = id.rpartition(":")
    if source and not name.isidentifier() and not source.endswith(".py"):
        _import(source)
    return [] if source and name.isidentifier() else list(gymnasium.registry)


def _load(id: str) -> Any:
    source, _, name = id.rpartition(":")
    module = _import(source)
    if not callable(getattr(module, name, None)):
        classes = [key for key, value in vars(module).items() if inspect.isclass(value)]
        raise UsageError(f"{source} has no environment '{name}'. {suggest(name, classes)}")
    return getattr(module, name)


def _import(source: str) -> ModuleType:
    if source.endswith(".py") and not Path(source).is_file():
        raise UsageError(f"The environment file {source} does not exist.")
    try:
        if source.endswith(".py"):
            return _run_file(Path(source).resolve(), Path(source).stat().st_mtime_ns)
        return pkgutil.resolve_name(source)
    except Exception as error:
        raise UsageError(f"Could not import {source}: {describe(error)}") from error


@cache
def _run_file(path: Path, modified: int) -> ModuleType:
    """Runs a file once, and again only after it has been edited."""
    name = f"{path.stem}_{zlib.crc32(bytes(path)):x}"
    spec: Any = importlib.util.spec_from_file_location(name, path)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    # As with a script, the file may import its neighbours.
    sys.path.append(str(path.parent))
    spec.loader.exec_module(module)
    return module
