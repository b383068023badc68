"""Attention on a trie, for sampling and for the update.

A dense mask would cost the square of the trie's size. Instead the new nodes are cut into blocks, and each block attends
only to the ancestors of its own nodes, so the cost is the number of nodes times their depth.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from agentrl.llm.trie import Branch, Trie

NAME = "token_trie"


class KeyValueCache:
    """Every computed node's keys and values, by layer, in buffers that double when they fill."""

    def __init__(self) -> None:
        self._buffers: dict[Any, Tensor] = {}

    def store(self, name: Any, first: int, rows: Tensor) -> Tensor:
        buffer, end = self._buffers.get(name, rows[:0]), first + len(rows)
        if end > len(buffer):
            grown = rows.new_empty(2 * end, *rows.shape[1:])
            grown[:first] = buffer[:first]
            buffer = self._buffers[name] = grown
        buffer[first:end] = rows
        return buffer


@dataclass
class Blocks:
    """Which keys each block of queries gathers, and which of those each query may see."""

    first_node: int
    keys: Tensor
    """[blocks, keys] node numbers."""
    visible: Tensor
    """[blocks, 1, queries, keys]."""
    cache: KeyValueCache | None
    _bias: Tensor | None = None

    def bias(self, heads_per_key: int, dtype: torch.dtype) -> Tensor:
        if self._bias is None or self._bias.shape[2] != self.visible.shape[2] * heads_per_key:
            self._bias = torch.where(self.visible, 0.0, -torch.inf).to(dtype).repeat_interleave(heads_per_key, 2)
        return self._bias


def trie_inputs(trie: Trie, device: torch.device, cache: KeyValueCache | None = None) -> dict[str, Any]:
    """The arguments with which a model computes the trie's new nodes, as one row."""
    first = trie.computed
    keys, visible = _cut_into_blocks(trie.take_branches())
    blocks = Blocks(first, torch.from_numpy(keys).to(device), torch.from_numpy(visible).to(device)[:, None], cache)
    return {
        "input_ids": torch.tensor([trie.tokens[first:]], device=device),
        "position_ids": torch.tensor([trie.depths[first:]], device=device),
        # Given any 4D mask, transformers does not build a dense one of its own.
        "attention_mask": blocks.visible,
        "use_cache": False,
        "trie_blocks": blocks,
    }


def _cut_into_blocks(branches: list[Branch]) -> tuple[np.ndarray, np.ndarray]:
    total = sum(branch.new for branch in branches)
    # A few branches to a block: more would attend to each other's keys in vain, fewer would gather the prefix again.
    depth = max(len(branch.path) for branch in branches)
    count = -(-total // min(max(8, 3 * total // len(branches)), max(64, depth // 8)))
    size = -(-total // count)
    pieces: list[list[Branch]] = [[] for _ in range(count)]
    placed = 0
    for branch in branches:
        left = branch.new
        while left:
            taken = min(left, size - placed % size)
            left -= taken
            pieces[placed // size].append(Branch(branch.path[: len(branch.path) - left], taken))
            placed += taken
    pieces = [block for block in pieces if block]
    ancestors = [np.unique(np.concatenate([piece.path for piece in block])) for block in pieces]
    keys = np.zeros((len(pieces), max(map(len, ancestors))), np.int64)
    visible = np.zeros((len(pieces), size, keys.shape[1]), bool)
    for index, (block, nodes) in enumerate(zip(pieces, ancestors, strict=True)):
        keys[index, : len(nodes)] = nodes
        row = 0
        for piece in block:
            length = len(piece.path)
            causal = np.tri(piece.new, length, length - piece.new, dtype=bool)
            visible[index, row : row + piece.new][:, nodes.searchsorted(piece.path)] = causal
            row += piece.new
        # Padding queries must see something, or their softmax is NaN.
        visible[index, row:, 0] = True
    return keys, visible


def _attend(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    trie_blocks: Blocks | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    """Query, key and value are `[1, heads, nodes, width]`. Without blocks this is plain attention, for `generate`."""
    if trie_blocks is None:
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    count, _, size, _ = trie_blocks.visible.shape
    _, heads, nodes, _ = query.shape
    key_heads = key.shape[1]

    def gather(states: Tensor, kind: str) -> Tensor:
        rows = states[0].transpose(0, 1)
        if trie_blocks.cache is not None:
            rows = trie_blocks.cache.store((module, kind), trie_blocks.first_node, rows)
        return rows.index_select(0, trie_blocks.keys.view(-1)).unflatten(0, (count, -1)).transpose(1, 2)

    # Heads that share a key head become extra queries, so keys are never repeated.
    queries = functional.pad(query[0].transpose(0, 1), (0, 0, 0, 0, 0, count * size - nodes))
    queries = queries.reshape(count, size, key_heads, -1, query.shape[-1]).transpose(1, 2).flatten(2, 3)
    bias = trie_blocks.bias(heads // key_heads, value.dtype)
    output = functional.scaled_dot_product_attention(
        queries, gather(key, "key"), gather(value, "value"), bias, scale=options.get("scaling")
    )
    return output.unflatten(2, (size, -1)).transpose(1, 2).reshape(1, count * size, heads, -1)[:, :nodes], None


AttentionInterface.register(NAME, _attend)
AttentionMaskInterface.register(NAME, sdpa_mask)
