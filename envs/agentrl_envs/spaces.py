"""The space of all strings."""

import string
from typing import Any

from gymnasium.spaces import Text


class AnyText(Text):
    """Contains every string. Gymnasium's `Text` rejects spaces and non-ASCII characters."""

    def __init__(self) -> None:
        super().__init__(max_length=64, charset=string.ascii_letters + string.digits + " ")

    def contains(self, x: Any) -> bool:
        return isinstance(x, str)
