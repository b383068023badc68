"""One row of the table."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Check:
    subject: str
    question: str
    known: Any
    measured: Any
    tolerance: float = 1e-4

    @property
    def error(self) -> float:
        """The largest distance from the known answer."""
        known, measured = np.ravel(self.known), np.ravel(self.measured)
        return float(np.abs(known - measured).max()) if known.shape == measured.shape else np.inf

    @property
    def passed(self) -> bool:
        return self.error <= self.tolerance
