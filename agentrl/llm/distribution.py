"""The policy's distribution over tokens. Sampling, the update and the KL reference all take it from here."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

# Finite, so that gradients through an excluded token are 0 and not NaN.
EXCLUDED = -1e30


def token_log_probs(logits: Tensor, allowed: Sequence[bytes | None], temperature: float) -> Tensor:
    """`[rows, vocabulary]` log-probabilities, renormalised over each row's allowed tokens."""
    if temperature != 1:
        logits = logits / temperature
    if any(allowed):
        width = -(-logits.shape[1] // 8)
        packed = np.frombuffer(b"".join((mask or b"\xff" * width)[:width] for mask in allowed), np.uint8)
        excluded = np.unpackbits(~packed.reshape(-1, width), axis=1, count=logits.shape[1], bitorder="little")
        logits = logits.masked_fill(torch.from_numpy(excluded.view(bool)).to(logits.device), EXCLUDED)
    return logits.log_softmax(-1)


def draw(log_probs: Tensor, rows: Sequence[int], uniforms: Sequence[float]) -> Tensor:
    """One token for each of `rows`, by inverting the cumulative distribution at a number in [0, 1)."""
    cumulative = log_probs.exp().cumsum(-1, dtype=torch.float64)
    points = cumulative[rows, -1] * cumulative.new_tensor(uniforms)
    return torch.stack(
        [torch.searchsorted(cumulative[row], point, right=True) for row, point in zip(rows, points, strict=True)]
    )
