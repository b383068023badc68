"""What the trainers for reinforcement learning and for imitation share."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

from torch import Tensor
from torch.utils.data import DataLoader

from agentrl.llm import processes
from agentrl.llm.batches import MicroBatch
from agentrl.llm.checkpoints import AtomicCheckpoints
from agentrl.llm.network import Network
from agentrl.llm.sampler import Sampler


class TrieTrainer(AtomicCheckpoints):
    """A Trainer whose step finds its own data, and computes it in micro-batches of tries."""

    network: Network
    sampler: Sampler
    update_metrics: dict[str, Any] = {}  # noqa: RUF012

    def shares(self, model: Any, batch: MicroBatch, counts: Any) -> dict[str, Tensor]:
        """A micro-batch's part of `loss` and of each metric. `counts` are those of all processes."""
        raise NotImplementedError

    def compute_loss(self, model: Any, inputs: tuple[MicroBatch, Any], return_outputs: bool = False, **_: Any) -> Any:
        shares = self.shares(model, *inputs)
        # Gradients are averaged over processes, but each share is already divided by the count of all of them.
        loss = shares["loss"] * self.accelerator.num_processes
        return (loss, shares) if return_outputs else loss

    def accumulate_gradient(self, model: Any, batches: Sequence[MicroBatch], counts: Any) -> dict[str, float]:
        if self.args.activation_checkpointing:
            self.network.allow_checkpointing()
        shares = []
        for batch in batches:
            with nullcontext() if batch is batches[-1] else self.accelerator.no_sync(model):
                loss, share = self.compute_loss(model, (batch, counts), return_outputs=True)
                self.accelerator.backward(loss)
            shares.append({key: value.item() for key, value in share.items()})
        return processes.total(*shares)

    def log(self, logs: dict[str, Any], start_time: float | None = None) -> None:
        metrics, self.update_metrics = self.update_metrics, {}
        known = {key: value for key, value in metrics.items() if value is not None}
        super().log({**logs, **known}, start_time)

    def get_train_dataloader(self) -> DataLoader[Any]:
        """One empty item for each update: its data follow from the seed and its number."""
        return DataLoader([{}] * self.args.max_steps, collate_fn=list)  # type: ignore[arg-type]

    def _send_telemetry(self) -> None:
        """TRL reports each trainer's use to its makers. Nothing leaves the user's machine from here."""
