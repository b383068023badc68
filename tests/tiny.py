"""Tiny models, a tokenizer and environments, all made on the spot."""

from typing import ClassVar

import gymnasium
import torch
import transformers
from peft import LoraConfig

from agentrl import AgentConfig, AgentTrainer
from agentrl.llm.network import Network, ValueHead
from agentrl.llm.sampler import Sampler
from agentrl.recipe import Rollout
from agentrl.verification import language_model
from agentrl.verification.language_model import CHATML
from agentrl_envs import AnyText

CORPUS = [
    "hello",
    "he llo",
    "llo",
    "system user assistant left right Tools: Result: Error: price stock item order parcel answer value",
    '<tool_call>{"name": "answer", "arguments": {"value": "the"}}</tool_call>',
]
SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4, "num_key_value_heads": 2}
ARCHITECTURES = {
    "llama": (transformers.LlamaConfig, SIZES),
    "qwen3": (transformers.Qwen3Config, {**SIZES, "head_dim": 8}),
    "gpt2": (transformers.GPT2Config, {"n_embd": 32, "n_head": 4}),
    "sliding": (transformers.MistralConfig, {**SIZES, "sliding_window": 12}),
    "hybrid": (transformers.Lfm2Config, {**SIZES, "layer_types": ["conv", "full_attention"]}),
    "recurrent": (transformers.MambaConfig, {"hidden_size": 32, "state_size": 4}),
}
TRIE_ARCHITECTURES = {"llama", "qwen3", "gpt2"}


def make_tokenizer(template=CHATML, added=()):
    return language_model.make_tokenizer(CORPUS, template, added)


def make_model(architecture="llama", **changes):
    config_class, sizes = ARCHITECTURES[architecture]
    settings = {"vocab_size": 400, "num_hidden_layers": 2, "max_position_embeddings": 1024, "initializer_range": 0.1}
    config = config_class(**{**settings, **sizes, **changes}, bos_token_id=1, eos_token_id=2, pad_token_id=2)
    torch.manual_seed(0)
    return transformers.AutoModelForCausalLM.from_config(config)


def make_sampler(model=None, tokenizer=None, trie=True, critic=False, token_budget=512, **rollout):
    model = model or make_model()
    if critic:
        model.value_head = ValueHead(32)
        torch.nn.init.normal_(model.value_head.weight, std=0.1, generator=torch.Generator().manual_seed(0))
    rollout = Rollout(**{"max_tokens": 6, **rollout})
    return Sampler(Network(model, allow_trie=trie), tokenizer or make_tokenizer(), rollout, token_budget)


def lora(**options):
    return LoraConfig(r=4, lora_alpha=8, target_modules="all-linear", task_type="CAUSAL_LM", **options)


def make_trainer(folder, env=None, model=None, peft_config=None, rollout=None, **options):
    rollout = {"tasks": 2, "group": 3, "max_tokens": 6, **(rollout or {})}
    defaults = {"max_steps": 1, "save_strategy": "no", "disable_tqdm": True, "use_cpu": True, "dtype": "float32"}
    args = AgentConfig(output_dir=str(folder), rollout=rollout, **{**defaults, **options})
    return AgentTrainer(model or make_model(), env or Chatter, args, make_tokenizer(), peft_config)


def gradient(trainer):
    """The gradient of the first minibatch of the trainer's next update, and its metrics."""
    trainer.model.zero_grad()
    metrics = trainer.accumulate_gradient(trainer.model, *trainer._prepare_inputs(None)[0])
    return {name: each.grad for name, each in trainer.model.named_parameters() if each.grad is not None}, metrics


class TextEnv(gymnasium.Env):
    observation_space = action_space = AnyText()


class Chatter(TextEnv):
    """Takes any reply, for 1 to 4 turns, and pays according to the reply, so that rewards vary within a group."""

    def __init__(self, turns=None):
        self.turns = turns

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.turns or 1 + 3 * (seed % 2)
        return f"hello {seed % 1000} " + "left right " * (seed % 3), {"system": "the system prompt"}

    def step(self, action):
        self.left -= 1
        reward = sum(action.encode()) % 5 / 4
        return "right " * (len(action) % 3) + "hello", reward, not self.left, False, {"is_success": reward > 0.5}


class Corridor(TextEnv):
    """The prompt names a direction, which must be taken twice. The only reward comes at the end."""

    info: ClassVar = {"actions": ["left", "right"]}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.goal, self.moves = str(self.np_random.choice(self.info["actions"])), []
        return self.goal, dict(self.info)

    def step(self, action):
        self.moves.append(action)
        success = self.moves == [self.goal] * 2
        return self.goal, float(success), len(self.moves) == 2, False, {**self.info, "is_success": success}
