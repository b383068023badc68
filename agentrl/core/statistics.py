"""Figures that describe a batch or a score."""

from __future__ import annotations

from typing import TYPE_CHECKING

from scipy.stats import binomtest

if TYPE_CHECKING:
    from torch import Tensor


def explained_variance(values: Tensor, targets: Tensor) -> float | None:
    """1 for a perfect critic, 0 for a constant one, and None when the targets do not vary."""
    if targets.numel() < 2 or targets.var() < 1e-12:
        return None
    return float(1 - (targets - values).var() / targets.var())


def wilson_interval(successes: int, trials: int) -> tuple[float, float]:
    """The 95% interval of a success rate."""
    interval = binomtest(successes, trials).proportion_ci(method="wilson")
    return float(interval.low), float(interval.high)
