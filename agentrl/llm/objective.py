"""The loss of a micro-batch."""

from dataclasses import dataclass

import torch
from torch import Tensor

from agentrl.core import losses
from agentrl.llm.batches import MicroBatch
from agentrl.llm.distribution import EXCLUDED, token_log_probs
from agentrl.llm.network import Output
from agentrl.recipe import ActorCritic, Algorithm, Clipped


@dataclass(frozen=True)
class Counts:
    """The size of a whole minibatch, over all micro-batches and processes."""

    choices: int
    forced: int
    states: int


def choice_log_probs(logits: Tensor, batch: MicroBatch, temperature: float) -> tuple[Tensor, Tensor]:
    """Each sampled token's log-probability, and the distributions that they were drawn from."""
    distributions = token_log_probs(logits, batch.allowed, temperature)
    return distributions[batch.choice_rows, batch.choice_tokens], distributions


def objective(
    output: Output, batch: MicroBatch, counts: Counts, algorithm: Algorithm, temperature: float
) -> dict[str, Tensor]:
    """This micro-batch's share of `loss` and of each metric: summed over a minibatch, they are its means."""

    def per_choice(terms: Tensor) -> Tensor:
        return terms.sum() / max(counts.choices, 1)

    choice_logits, forced_logits = output.logits.split([len(batch.allowed), len(output.logits) - len(batch.allowed)])
    log_probs, distributions = choice_log_probs(choice_logits, batch, temperature)
    sampled = batch.sampled_log_probs
    shares = {
        "entropy": per_choice(losses.entropy(distributions)[batch.choice_rows]),
        "kl": per_choice(losses.kl_estimate(sampled, log_probs)),
        "log_prob_gap": per_choice((log_probs - sampled).abs()),
    }
    if isinstance(algorithm, Clipped):
        policy_terms = losses.clipped_surrogate_loss(log_probs, sampled, batch.advantages, algorithm.clip)
        shares["clip_fraction"] = per_choice(losses.is_clipped(log_probs, sampled, algorithm.clip))
    else:
        policy_terms = losses.policy_gradient_loss(log_probs, batch.advantages)
        shares["clip_fraction"] = torch.zeros_like(shares["kl"])
    loss = shares["policy_loss"] = per_choice(policy_terms)
    if algorithm.entropy_weight:
        loss = loss - algorithm.entropy_weight * shares["entropy"]

    if algorithm.exploration_weight:
        menus = distributions[batch.menu_rows]
        shares["exploration_loss"] = per_choice(losses.log_barrier(menus, menus > EXCLUDED / 2))
        loss = loss + algorithm.exploration_weight * shares["exploration_loss"]

    if algorithm.format_weight:
        # p(token) = p(allowed) * p(token | allowed), and a forced token is the only one allowed.
        free = token_log_probs(choice_logits, [], temperature)[batch.choice_rows, batch.choice_tokens]
        forced = token_log_probs(forced_logits, [], temperature)[batch.forced_rows, batch.forced_tokens]
        shares["format_loss"] = ((log_probs - free).sum() - forced.sum()) / max(counts.choices + counts.forced, 1)
        loss = loss + algorithm.format_weight * shares["format_loss"]

    if batch.reference_log_probs is not None:
        # Weighted by the ratio, the estimate's gradient is that of the KL itself.
        ratio = (log_probs - sampled).exp()
        shares["reference_kl"] = per_choice(ratio * losses.kl_estimate(log_probs, batch.reference_log_probs))
        loss = loss + algorithm.kl_weight * shares["reference_kl"]

    if isinstance(algorithm, ActorCritic):
        errors = losses.value_loss(output.values[batch.states], batch.targets)
        shares["value_loss"] = errors.sum() / max(counts.states, 1)
        loss = loss + algorithm.value_weight * shares["value_loss"]
    return {"loss": loss, **shares}
