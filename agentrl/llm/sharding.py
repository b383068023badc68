"""FSDP2: the update runs on shards of the model, and sampling on the whole of it."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from accelerate import DistributedType, FullyShardedDataParallelPlugin
from torch import Tensor, nn
from torch.distributed.checkpoint.state_dict import StateDictOptions, set_model_state_dict
from torch.distributed.fsdp import FSDPModule
from torch.distributed.tensor import DTensor

from agentrl.llm import processes
from agentrl_envs import UsageError


def check_launch(accelerator: Any) -> None:
    """Refuse what is not supported, and shard on CPUs too, where accelerate would quietly use DDP instead."""
    if os.environ.get("ACCELERATE_USE_DEEPSPEED", "").lower() == "true":
        raise UsageError("DeepSpeed is not supported. Launch with DDP or FSDP2.")
    if os.environ.get("ACCELERATE_USE_FSDP", "").lower() != "true":
        return
    plugin = FullyShardedDataParallelPlugin()
    whole_saves = "FULL_STATE_DICT" in str(plugin.state_dict_type)
    if plugin.fsdp_version != 2 or not whole_saves or plugin.cpu_ram_efficient_loading:
        raise UsageError(
            "FSDP needs version 2, FULL_STATE_DICT and no fsdp_cpu_ram_efficient_loading, as in launch/fsdp2.yaml."
        )
    # Its advice on in-place changes to views does not apply: logits are only read.
    warnings.filterwarnings("ignore", "FSDP2-wrapped module .* returned a view")
    if accelerator.distributed_type == DistributedType.MULTI_CPU:
        accelerator.state.distributed_type, accelerator.state.fsdp_plugin = DistributedType.FSDP, plugin


@contextmanager
def gathered(model: nn.Module) -> Iterator[None]:
    """Within it, processes may run any number of forward passes without waiting for each other."""
    shards: list[Any] = [module for module in model.modules() if isinstance(module, FSDPModule)]
    groups = [group for module in shards for group in module._get_fsdp_state()._fsdp_param_groups]
    if shards:
        shards[0]._get_fsdp_state()._lazy_init()
    # torch can switch off the resharding after each pass, but cannot say what the setting was.
    settings = [group.post_forward_mesh_info for group in groups]
    for module in shards:
        module.set_reshard_after_forward(False, recurse=False)
        module.unshard()
    try:
        yield
    finally:
        for group, setting in zip(groups, settings, strict=True):
            group.post_forward_mesh_info = setting
        for module in shards:
            module.reshard()


def whole_weights(model: nn.Module, only_trained: bool) -> dict[str, Any]:
    """On the first process, and one at a time, so that no device has to hold them all."""
    weights: dict[str, Tensor] = {}
    wanted = {name for name, each in model.named_parameters() if each.requires_grad}
    copies: dict[int, Tensor] = {}
    for name, weight in model.state_dict(keep_vars=True).items():
        if name in wanted or not only_trained:
            whole = (weight.full_tensor() if isinstance(weight, DTensor) else weight).detach()
            # Tied weights stay one tensor.
            weights |= {name: copies.setdefault(id(weight), whole.cpu())} if processes.is_main() else {}
    return weights


def load_whole(model: nn.Module, weights: dict[str, Tensor]) -> None:
    """Some of a model's weights, which may be sharded."""
    if isinstance(model, FSDPModule):
        set_model_state_dict(model, dict(weights), options=StateDictOptions(full_state_dict=True, strict=False))
    else:
        model.load_state_dict(weights, strict=False)
