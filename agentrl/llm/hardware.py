"""The choice of device and precision."""

import torch

from agentrl.recipe import Device, Dtype
from agentrl_envs import UsageError


def pick_device(device: Device) -> str:
    if device == "cuda" and not torch.cuda.is_available():
        raise UsageError("device is cuda, but PyTorch finds no CUDA device.")
    return "cuda" if device != "cpu" and torch.cuda.is_available() else "cpu"


def pick_dtype(dtype: Dtype, device: str) -> torch.dtype:
    """bfloat16 only where the hardware computes it: emulated, it is several times slower than float32."""
    if dtype != "auto":
        return getattr(torch, dtype)
    if device == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = any(torch.cpu.get_capabilities().get(feature) for feature in ("avx512_bf16", "amx_bf16"))
    return torch.bfloat16 if native else torch.float32
