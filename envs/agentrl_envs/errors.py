"""The errors that users see or raise."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class UsageError(ValueError):
    """A mistake in a recipe, an argument or an environment. The message names the cause."""


class ToolError(Exception):
    """The agent used a tool wrongly. It reads the message and may try again."""


class ServiceUnavailable(Exception):
    """What stands behind a tool is down. The episode is left out, since the agent is not to blame."""


def suggest(wrong: str, choices: Iterable[str], prefix: str = "") -> str:
    """A sentence that offers the nearest right name, or all of them when none is near."""
    names = sorted(set(choices))
    near = nearest(wrong, names)
    return f"Did you mean '{prefix}{near}'?" if near else f"Choose from: {', '.join(names) or '(none)'}."


def nearest(wrong: str, choices: Iterable[str]) -> str | None:
    names = {name.lower(): name for name in choices}
    return next((names[match] for match in difflib.get_close_matches(wrong.lower(), names, n=1)), None)


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise UsageError(
            f"This needs {error.name}, from the {extra} extra. In agentrl's clone: pip install '.[{extra}]'"
        ) from error


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"
