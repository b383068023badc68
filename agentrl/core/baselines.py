"""Advantages without a critic.

Returns are `[..., group]`: the last dimension holds episodes of one task. NaN marks an entry that is left out. It stays
NaN, and has no effect on the others.
"""

from typing import Literal

import torch
from torch import Tensor

Baseline = Literal["none", "batch_mean", "leave_one_out", "group_normalised"]

# As in TRL, so that the two give the same GRPO gradient.
STD_FLOOR = 1e-4


def subtract_baseline(returns: Tensor, baseline: Baseline) -> Tensor:
    match baseline:
        case "none":
            return returns
        case "batch_mean":
            return centre(returns.flatten()).view_as(returns)
        case "leave_one_out":
            count = _count(returns)
            # An episode with nobody to compare against keeps its return.
            return torch.where(count > 1, centre(returns) * count / (count - 1), returns)
        case "group_normalised":
            return standardise(returns)


def centre(returns: Tensor) -> Tensor:
    """Subtract the mean of the last dimension."""
    # Shifting by a member first makes equal returns give exactly 0, which their rounded mean would not.
    shifted = returns - returns.nan_to_num(-torch.inf).amax(-1, keepdim=True)
    return shifted - shifted.nanmean(-1, keepdim=True)


def standardise(returns: Tensor) -> Tensor:
    """Centre the last dimension and divide by its sample standard deviation."""
    centred = centre(returns)
    variance = centred.square().nansum(-1, keepdim=True) / (_count(returns) - 1).clamp(min=1)
    return centred / (variance.sqrt() + STD_FLOOR)


def _count(returns: Tensor) -> Tensor:
    return (~returns.isnan()).sum(-1, keepdim=True)
