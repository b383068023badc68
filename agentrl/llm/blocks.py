"""Cuts a trie's new nodes into blocks, each of which attends only to the ancestors of its own nodes.

A dense mask would cost the square of the trie's size. Blocks cost the number of nodes times their depth.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from agentrl.llm.trie import Branch

# Gathering a key takes as long as this many queries take to attend to it.
_GATHER_COST = 6
_FAR = 200


@dataclass
class Blocks:
    """Blocks of one shape, which cover the next `nodes` nodes."""

    nodes: int
    keys: Tensor
    """[blocks, keys] node numbers."""
    visible: Tensor
    """[blocks, 1, queries, keys]."""
    _biases: dict[int, Tensor] = field(default_factory=dict)

    def bias(self, heads_per_key: int, dtype: torch.dtype) -> Tensor:
        if heads_per_key not in self._biases:
            bias = torch.where(self.visible, 0.0, -torch.inf).to(dtype)
            self._biases[heads_per_key] = bias.repeat_interleave(heads_per_key, 2)
        return self._biases[heads_per_key]


def cut_into_blocks(branches: list[Branch], device: torch.device) -> list[Blocks]:
    depth = sum(len(branch.path) for branch in branches) / len(branches)
    own = max(1, (len(_ancestors(branches)) - depth) / max(len(branches) - 1, 1))
    # Far along their own ways, branches would gain nothing from sharing a block.
    apart = own - sum(branch.new for branch in branches) / len(branches) > _FAR
    batches = []
    for _, group in groupby(branches, lambda branch: branch.new if apart else branch.new == 1):
        alike = list(group)
        total = sum(branch.new for branch in alike)
        if alike[0].new == 1:
            # More would attend to each other's keys in vain, and fewer would gather the shared ones again.
            size = max(1, round(math.sqrt(_GATHER_COST * max(depth - own, 0) / own)))
        else:
            size = min(
                alike[0].new if apart else max(8, 2 * total // len(alike)), max(64, int(depth) // 12, 256 * apart)
            )
        size = math.ceil(total / math.ceil(total / size))
        blocks = [(pieces, _ancestors(pieces)) for pieces in _pieces(alike, size)]
        batches += [_batch(run, size, device) for run in _runs(blocks)]
    return batches


def _pieces(branches: list[Branch], size: int) -> list[list[Branch]]:
    blocks: list[list[Branch]] = []
    placed = 0
    for branch in branches:
        left = branch.new
        while left:
            blocks += [[]] if placed % size == 0 else []
            taken = min(left, size - placed % size)
            left -= taken
            blocks[-1].append(Branch(branch.path[: len(branch.path) - left], taken))
            placed += taken
    return blocks


def _ancestors(branches: list[Branch]) -> np.ndarray:
    seen = np.zeros(max(branch.path[-1] for branch in branches) + 1, bool)
    for branch in branches:
        seen[branch.path] = True
    return seen.nonzero()[0]


def _runs(blocks: list[tuple[list[Branch], np.ndarray]]) -> Iterator[list[tuple[list[Branch], np.ndarray]]]:
    """Neighbours with about as many keys, since a batch is padded to its widest."""
    start, widest, needed = 0, 0, 0
    for index, (_, keys) in enumerate(blocks):
        widest, needed = max(widest, len(keys)), needed + len(keys)
        if widest * (index + 1 - start) > 1.15 * needed + 256:
            yield blocks[start:index]
            start, widest, needed = index, len(keys), len(keys)
    yield blocks[start:]


def _batch(blocks: list[tuple[list[Branch], np.ndarray]], size: int, device: torch.device) -> Blocks:
    keys = np.zeros((len(blocks), max(len(nodes) for _, nodes in blocks)), np.int64)
    visible = np.zeros((len(blocks), size, keys.shape[1]), bool)
    covered = 0
    for index, (pieces, nodes) in enumerate(blocks):
        keys[index, : len(nodes)] = nodes
        row = 0
        for piece in pieces:
            columns, rows = nodes.searchsorted(piece.path), visible[index, row : row + piece.new]
            rows[0, columns[: -piece.new]] = True
            rows[1:] = rows[0]
            rows[:, columns[-piece.new :]] = np.tri(piece.new, dtype=bool)
            row += piece.new
        # Padding queries must see something, or their softmax is NaN.
        visible[index, row:, 0] = True
        covered += row
    return Blocks(covered, torch.from_numpy(keys).to(device), torch.from_numpy(visible).to(device)[:, None])
