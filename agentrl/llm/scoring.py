"""A model on held-out tasks."""

from typing import Any

import torch
from accelerate import PartialState
from peft import PeftModel

from agentrl.episodes import Episode, scoring_tasks_of
from agentrl.llm import processes
from agentrl.llm.hardware import pick_device, pick_dtype
from agentrl.llm.loading import load_model, load_tokenizer
from agentrl.llm.network import Network
from agentrl.llm.sampler import Sampler
from agentrl.recipe import Eval, Setting
from agentrl.scores import score
from agentrl_envs.registry import EnvFactory


def join_processes(setting: Setting) -> PartialState:
    return PartialState(cpu=pick_device(setting.device) == "cpu")


def load_sampler(name: str, setting: Setting, tokenizer: Any = None) -> Sampler:
    device = join_processes(setting).device
    dtype = pick_dtype(setting.dtype, device.type)
    model = load_model(name, dtype)
    # Merging in bfloat16 would round away part of what was learned.
    if isinstance(model, PeftModel) and dtype == torch.float32:
        model = model.merge_and_unload()
    tokenizer = load_tokenizer(name) if tokenizer is None else tokenizer
    return Sampler(Network(model.to(device)), tokenizer, setting.rollout, setting.token_budget)


def score_held_out(
    sampler: Sampler, make_env: EnvFactory, settings: Eval, seed: int
) -> tuple[dict[str, Any], list[Episode]]:
    """The processes share the tasks, and each gets the score and all the episodes."""
    tasks = scoring_tasks_of(make_env, settings, seed)
    episodes = processes.share_out(tasks, lambda own: sampler.sample(make_env, own, settings.temperature)[0])
    return score(episodes, settings.split, sampler.rollout.grammar), episodes
