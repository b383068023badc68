"""Episodes packed for the update, in micro-batches cut by a token budget."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from agentrl.llm.credit import Credit, Trajectory
from agentrl.llm.network import Network
from agentrl.llm.trace import Trace


@dataclass(frozen=True)
class Sample:
    trace: Trace
    trajectory: Trajectory
    credit: Credit
    unsolved: bool = False
    """No episode of its task succeeded."""

    @property
    def inputs(self) -> list[int]:
        """The ids up to the last one that a loss reads."""
        targets = [choice.position for choice in self.trace.choices[-1:]] + self.trace.forced[-1:]
        return self.trace.ids[: max([self.trace.reply_starts[-1], *targets])]


@dataclass
class MicroBatch:
    """Only the forward pass is shared: each occurrence of a token has its own entry, advantage and loss term."""

    inputs: dict[str, Any]
    positions: list[int]
    """Where logits are needed, one row for each entry of `allowed`. The rows of choices come first."""
    allowed: list[bytes | None]
    choice_rows: Tensor
    choice_tokens: Tensor
    sampled_log_probs: Tensor
    advantages: Tensor
    menu_rows: Tensor
    """The choices that pick a tool or a move in an unsolved task."""
    forced_rows: Tensor
    forced_tokens: Tensor
    states: Tensor
    targets: Tensor
    reference_log_probs: Tensor | None


def split_by_budget(samples: list[Sample], token_budget: int, shared: bool) -> Iterator[list[Sample]]:
    """Runs of samples that compute at most `token_budget` tokens. A longer episode gets a run to itself."""
    # Sorted, an episode shares the most with the one before it; rows of like length need the least padding.
    ordered = sorted(samples, key=lambda sample: sample.inputs if shared else [len(sample.inputs)])
    rows = [sample.inputs for sample in ordered]
    common = [len(os.path.commonprefix(pair)) for pair in pairwise([[], *rows])]  # noqa: RUF071
    start = 0
    while start < len(rows):
        end, size = start + 1, len(rows[start])
        while end < len(rows):
            size = size + len(rows[end]) - common[end] if shared else (end + 1 - start) * len(rows[end])
            if size > token_budget:
                break
            end += 1
        if shared and end < len(rows):
            # What is shared across a cut is computed twice, so a run may end a little early, between two tasks.
            end = min(range(end, (start + end) // 2, -1), key=common.__getitem__)
        yield ordered[start:end]
        start = end


def pack(samples: list[Sample], network: Network, with_forced: bool, with_reference: bool = False) -> MicroBatch:
    """With no samples, a batch whose loss is zero, for a process that has less work than the others."""
    inputs, places = network.pack([sample.inputs for sample in samples] or [[0]])
    distributions: dict[tuple[int, bytes | None], int] = {}
    forced_places: dict[int, int] = {}
    choices, menus, forced, states = [], [], [], []
    for sample, place in zip(samples, places, strict=False):
        trace, credit = sample.trace, sample.credit
        menu_positions = trace.menu_positions() if sample.unsolved else ()
        for choice, step in zip(trace.choices, sample.trajectory.step_of_choice, strict=True):
            row = distributions.setdefault((place[choice.position - 1], choice.allowed), len(distributions))
            choices.append((row, trace.ids[choice.position], choice.log_prob, credit.advantages[step]))
            if choice.position in menu_positions:
                menus.append((row,))
        for position in trace.forced if with_forced else ():
            forced.append((forced_places.setdefault(place[position - 1], len(forced_places)), trace.ids[position]))
        for state, target in zip((step.state for step in sample.trajectory.steps), credit.targets, strict=True):
            states.append((place[state], target))

    references = [(each,) for sample in samples for each in sample.trace.reference_log_probs]

    def column(records: list[Any], index: int, dtype: torch.dtype = torch.long) -> Tensor:
        return torch.tensor([record[index] for record in records], dtype=dtype, device=network.device)

    return MicroBatch(
        inputs=inputs,
        positions=[place for place, _ in distributions] + list(forced_places),
        allowed=[allowed for _, allowed in distributions] + [None] * len(forced_places),
        choice_rows=column(choices, 0),
        choice_tokens=column(choices, 1),
        sampled_log_probs=column(choices, 2, torch.float32),
        advantages=column(choices, 3, torch.float32),
        menu_rows=column(menus, 0),
        forced_rows=column(forced, 0) + len(distributions),
        forced_tokens=column(forced, 1),
        states=column(states, 0),
        targets=column(states, 1, torch.float32),
        reference_log_probs=column(references, 0, torch.float32) if with_reference else None,
    )
