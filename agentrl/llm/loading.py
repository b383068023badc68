"""Models, adapters and tokenizers from a Hub id or a folder."""

from typing import Any

import torch
from peft import PeftConfig, PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.utils import find_adapter_config_file

from agentrl.llm.hardware import keep_freed_memory
from agentrl_envs import UsageError


def load_model(name: str, dtype: torch.dtype, **options: Any) -> Any:
    """A plain model, or a trainable `PeftModel` if `name` is an adapter."""
    keep_freed_memory()
    try:
        if find_adapter_config_file(name) is None:
            return AutoModelForCausalLM.from_pretrained(name, dtype=dtype, **options)
        base = load_model(PeftConfig.from_pretrained(name).base_model_name_or_path, dtype, **options)
        return PeftModel.from_pretrained(base, name, is_trainable=True)
    except UsageError:
        raise
    except (OSError, ValueError) as error:
        raise _cannot_load("model", name, error) from error


def load_tokenizer(name: str) -> Any:
    try:
        adapter_only = find_adapter_config_file(name) and not _has_tokenizer(name)
        source = PeftConfig.from_pretrained(name).base_model_name_or_path if adapter_only else name
        return AutoTokenizer.from_pretrained(source)
    except (OSError, ValueError) as error:
        raise _cannot_load("tokenizer", name, error) from error


def _has_tokenizer(name: str) -> bool:
    from transformers.utils import cached_file

    return cached_file(name, "tokenizer_config.json", _raise_exceptions_for_missing_entries=False) is not None


def _cannot_load(kind: str, name: str, error: Exception) -> UsageError:
    return UsageError(f"Cannot load the {kind} '{name}' from a folder or the Hub: {str(error).splitlines()[0]}")
