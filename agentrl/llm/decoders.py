"""Incremental forward passes for sampling. Both decoders keep their cache from turn to turn."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from agentrl.llm.attention import KeyValueCache, trie_inputs
from agentrl.llm.network import Network
from agentrl.llm.trace import Trace
from agentrl.llm.trie import Trie


class TrieDecoder:
    """Grows one trie, so a token that several episodes share is computed once."""

    def __init__(self, network: Network, token_budget: int) -> None:
        self._network, self._token_budget = network, token_budget
        self._trie, self._cache = Trie(), KeyValueCache()
        self._paths: dict[Trace, list[int]] = defaultdict(list)
        self._values: list[float] = []

    def step(self, traces: Sequence[Trace]) -> tuple[dict[Trace, int], Tensor]:
        """One forward pass. Returns next-token logits, and the row of each trace that the pass brought to its end."""
        rows: dict[int, int] = {}
        ready = {}
        for trace in traces:
            self._trie.extend(self._paths[trace], trace.ids, recompute_last=True)
            ready[trace] = rows.setdefault(self._paths[trace][-1] - self._trie.computed, len(rows))
            if self._full:
                break
        return ready, self._compute(list(rows))

    def values(self, wanted: dict[Trace, int]) -> list[list[float]]:
        """The critic's values of the first so many tokens of each trace."""
        for trace, length in wanted.items():
            self._trie.extend(self._paths[trace], trace.ids[:length])
            if self._full:
                self._compute([])
        if len(self._trie) > self._trie.computed:
            self._compute([])
        return [[self._values[node] for node in self._paths[trace][:length]] for trace, length in wanted.items()]

    @property
    def _full(self) -> bool:
        return len(self._trie) - self._trie.computed >= self._token_budget

    def _compute(self, positions: list[int]) -> Tensor:
        output = self._network.run(trie_inputs(self._trie, self._network.device, self._cache), positions)
        self._values += output.values.tolist()
        return output.logits


class FlatDecoder:
    """One row for each episode, in the model's own cache.

    Windows and recurrent layers allow padding only at a row's start. So rows advance together, a token a step, and are
    computed afresh when all of them are far behind.
    """

    FAR_BEHIND = 24

    def __init__(self, network: Network, token_budget: int) -> None:
        self._network, self._token_budget = network, token_budget
        self._fed: dict[Trace, int] = {}
        self._cache: Any = None
        self._mask = torch.empty(0)

    def step(self, traces: Sequence[Trace]) -> tuple[dict[Trace, int], Tensor]:
        device = self._network.device
        returned = any(trace not in self._fed for trace in traces)
        if returned or min(len(trace.ids) - self._fed[trace] for trace in traces) > self.FAR_BEHIND:
            self._fed, self._cache = {trace: len(trace.ids) for trace in traces}, None
            width = max(self._fed.values())
            rows = [[0] * (width - len(trace.ids)) + trace.ids for trace in traces]
            padding = torch.tensor([width - len(trace.ids) for trace in traces], device=device)
            self._mask = torch.arange(width, device=device) >= padding[:, None]
        else:
            self._keep_only(traces)
            width, rows = 1, [[trace.ids[self._fed[trace]]] for trace in traces]
            self._fed = {trace: self._fed[trace] + 1 for trace in traces}
            self._mask = torch.nn.functional.pad(self._mask, (0, 1), value=True)
        ready = {trace: row for row, trace in enumerate(traces) if self._fed[trace] == len(trace.ids)}
        inputs = {
            "input_ids": torch.tensor(rows, device=device),
            "attention_mask": self._mask.long(),
            "position_ids": (self._mask.cumsum(1) - 1).clamp(min=0)[:, -width:],
            "cache": self._cache,
            "use_cache": True,
        }
        if self._cache is not None and not hasattr(self._network.config, "num_attention_heads"):
            # A purely recurrent model, such as Mamba, would multiply the new token by the whole mask.
            del inputs["attention_mask"]
        output = self._network.run(inputs, [(row + 1) * width - 1 for row in ready.values()])
        self._cache = output.cache
        return {trace: index for index, trace in enumerate(ready)}, output.logits

    def values(self, wanted: dict[Trace, int]) -> list[list[float]]:
        sequences = [trace.ids[:length] for trace, length in wanted.items()]
        rows = max(1, self._token_budget // max(wanted.values(), default=1))
        values = []
        for start in range(0, len(sequences), rows):
            inputs, places = self._network.pack(sequences[start : start + rows])
            computed = self._network.run(inputs, []).values
            values += [computed[place].tolist() for place in places]
        return values

    def _keep_only(self, traces: Sequence[Trace]) -> None:
        if list(traces) != list(self._fed):
            row_of = {trace: row for row, trace in enumerate(self._fed)}
            kept = torch.tensor([row_of[trace] for trace in traces], device=self._mask.device)
            self._cache.reorder_cache(kept)
            self._mask = self._mask[kept]
