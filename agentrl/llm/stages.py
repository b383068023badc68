"""From a recipe to the trainer of each of its stages."""

from collections.abc import Sequence
from pathlib import Path

from peft import LoraConfig
from peft.utils.error import NoMatchingPeftModuleError
from transformers import PrinterCallback
from transformers.integrations import get_available_reporting_integrations

from agentrl.demonstrations import Demonstration
from agentrl.llm.config import AgentConfig
from agentrl.llm.imitation import ImitationTrainer
from agentrl.llm.loading import is_adapter
from agentrl.llm.trainer import AgentTrainer
from agentrl.llm.trie_trainer import TrieTrainer
from agentrl.preflight import check_env
from agentrl.recipe import Algorithm, Imitation, Recipe
from agentrl_envs import UsageError
from agentrl_envs.errors import suggest

_SAME_KEYS = ("algorithm", "rollout", "seed", "dtype", "token_budget", "activation_checkpointing", "report_to")


def check_stages(recipe: Recipe, output: Path) -> None:
    """So that a mistake in the second stage is not found after the first."""
    for tracker in set(recipe.report_to) - set(installed := get_available_reporting_integrations()):
        raise UsageError(
            f"report_to names '{tracker}', which is not an installed tracker. {suggest(tracker, installed)}"
        )
    if recipe.lora is None and is_adapter(recipe.model):
        raise UsageError(f"{recipe.model} is an adapter, so lora=false cannot fine-tune it in full.")
    if recipe.warm_start:
        _arguments(recipe, output)


def build_trainer(
    recipe: Recipe, method: Algorithm | Imitation, model: str, chats: Sequence[Demonstration], output: Path
) -> TrieTrainer:
    adapter = None
    if (lora := recipe.lora) and not is_adapter(model):
        adapter = LoraConfig(
            r=lora.rank, lora_alpha=lora.alpha, target_modules=lora.target_modules, task_type="CAUSAL_LM"
        )
    try:
        if isinstance(method, Imitation):
            trainer: TrieTrainer = ImitationTrainer(recipe, method, chats, output, adapter)
            trainer.sampler.check(check_env(recipe.env.factory()))
        else:
            trainer = AgentTrainer(model, recipe.env.factory(), _arguments(recipe, output), peft_config=adapter)
    except NoMatchingPeftModuleError as error:
        raise UsageError(f"lora.target_modules: {error}") from error
    trainer.remove_callback(PrinterCallback)
    return trainer


def _arguments(recipe: Recipe, output: Path) -> AgentConfig:
    assert recipe.updates
    return AgentConfig(
        output_dir=str(output),
        max_steps=recipe.updates,
        save_steps=recipe.save_every,
        save_total_limit=recipe.keep_checkpoints,
        use_cpu=recipe.device == "cpu",
        disable_tqdm=True,
        **{key: getattr(recipe, key) for key in _SAME_KEYS},
    )
