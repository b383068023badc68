"""The errors that users see or raise."""

import difflib
from collections.abc import Iterable


class UsageError(ValueError):
    """A mistake in a recipe, an argument or an environment. The message names the cause."""


class ToolError(Exception):
    """The agent used a tool wrongly. It reads the message and may try again."""


class ServiceUnavailable(Exception):
    """What stands behind a tool is down. The episode is left out, since the agent is not to blame."""


def suggest(wrong: str, choices: Iterable[str], prefix: str = "") -> str:
    """A sentence that offers the nearest right name, or all of them when none is near."""
    names = sorted(set(choices))
    nearest = difflib.get_close_matches(wrong.lower(), names, n=1)
    return f"Did you mean '{prefix}{nearest[0]}'?" if nearest else f"Choose from: {', '.join(names) or '(none)'}."


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"
