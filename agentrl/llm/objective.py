"""The loss of a micro-batch."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from agentrl.core import losses
from agentrl.llm.batches import MicroBatch
from agentrl.llm.distribution import EXCLUDED, row_chunks, sum_over_rows, token_log_probs
from agentrl.llm.network import Output
from agentrl.recipe import ActorCritic, Algorithm, Clipped


@dataclass(frozen=True)
class Counts:
    """The size of a whole minibatch, over all micro-batches and processes."""

    choices: int
    forced: int
    states: int


def choice_log_probs(logits: Tensor, batch: MicroBatch, temperature: float) -> Tensor:
    """Each sampled token's log-probability."""
    log_probs = torch.empty_like(batch.sampled_log_probs)
    for rows in row_chunks(logits):
        own = _within(batch.choice_rows, rows)
        distributions = token_log_probs(logits[rows], batch.allowed[rows], temperature)
        log_probs[own] = distributions[batch.choice_rows[own] - rows.start, batch.choice_tokens[own]]
    return log_probs


def objective(
    output: Output, batch: MicroBatch, counts: Counts, algorithm: Algorithm, temperature: float
) -> dict[str, Tensor]:
    """This micro-batch's share of `loss` and of each metric: summed over a minibatch, they are its means."""
    shares = sum_over_rows(output.logits, partial(_policy_shares, batch, counts, algorithm, temperature))
    if isinstance(algorithm, ActorCritic):
        errors = losses.value_loss(output.values[batch.states], batch.targets)
        shares["value_loss"] = errors.sum() / max(counts.states, 1)
        shares["loss"] = shares["loss"] + algorithm.value_weight * shares["value_loss"]
    return shares


def forced_log_probs(distributions: Tensor, batch: MicroBatch, rows: slice) -> tuple[Tensor, Tensor]:
    """Of the forced tokens that these rows predict, and whether each is its row's likeliest."""
    own = _within(batch.forced_rows, rows)
    places = batch.forced_rows[own] - rows.start
    log_probs = distributions[places, batch.forced_tokens[own]]
    return log_probs, log_probs == distributions.detach().amax(-1)[places]


def _policy_shares(
    batch: MicroBatch, counts: Counts, algorithm: Algorithm, temperature: float, logits: Tensor, rows: slice
) -> dict[str, Tensor]:
    def per_choice(terms: Tensor) -> Tensor:
        return terms.sum() / max(counts.choices, 1)

    own, allowed = _within(batch.choice_rows, rows), batch.allowed[rows]
    places, tokens = batch.choice_rows[own] - rows.start, batch.choice_tokens[own]
    sampled, advantages = batch.sampled_log_probs[own], batch.advantages[own]
    distributions = token_log_probs(logits, allowed, temperature)
    log_probs = distributions[places, tokens]
    with torch.set_grad_enabled(algorithm.entropy_weight > 0):
        entropy = losses.entropy(distributions)[places] if len(places) else log_probs
    shares = {
        "entropy": per_choice(entropy),
        "kl": per_choice(losses.kl_estimate(sampled, log_probs)),
        "log_prob_gap": per_choice((log_probs - sampled).abs()),
    }
    if isinstance(algorithm, Clipped):
        policy_terms = losses.clipped_surrogate_loss(log_probs, sampled, advantages, algorithm.clip)
        shares["clip_fraction"] = per_choice(losses.is_clipped(log_probs, sampled, algorithm.clip))
    else:
        policy_terms = losses.policy_gradient_loss(log_probs, advantages)
        shares["clip_fraction"] = torch.zeros_like(shares["kl"])
    loss = shares["policy_loss"] = per_choice(policy_terms)
    if algorithm.entropy_weight:
        loss = loss - algorithm.entropy_weight * shares["entropy"]

    if algorithm.exploration_weight:
        shares["exploration_loss"] = torch.zeros_like(shares["kl"])
        if len(menus := batch.menu_rows[_within(batch.menu_rows, rows)] - rows.start):
            shares["exploration_loss"] = per_choice(
                losses.log_barrier(distributions[menus], distributions[menus] > EXCLUDED / 2)
            )
        loss = loss + algorithm.exploration_weight * shares["exploration_loss"]

    if algorithm.format_weight:
        # p(token) = p(allowed) * p(token | allowed), and a forced token is the only one allowed.
        free = token_log_probs(logits, [], temperature) if any(allowed) else distributions
        missed = (log_probs - free[places, tokens]).sum() if any(allowed) else torch.zeros_like(shares["kl"])
        if len(batch.forced_rows):
            missed = missed - forced_log_probs(free, batch, rows)[0].sum()
        shares["format_loss"] = missed / max(counts.choices + counts.forced, 1)
        loss = loss + algorithm.format_weight * shares["format_loss"]

    if batch.reference_log_probs is not None:
        # Weighted by the ratio, the estimate's gradient is that of the KL itself.
        ratio = (log_probs - sampled).exp()
        shares["reference_kl"] = per_choice(ratio * losses.kl_estimate(log_probs, batch.reference_log_probs[own]))
        loss = loss + algorithm.kl_weight * shares["reference_kl"]
    return {"loss": loss, **shares}


def _within(numbers: Tensor, rows: slice) -> Tensor:
    return ((numbers >= rows.start) & (numbers < rows.stop)).nonzero()[:, 0]
