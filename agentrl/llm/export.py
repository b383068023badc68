"""Writes a merged model with all that serving it needs, and scores the written files."""

import json
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import jinja2
import torch
from peft import PeftModel
from transformers import GenerationConfig
from trl.chat_template_utils import get_training_chat_template

from agentrl.episodes import Game, play, scoring_tasks
from agentrl.llm.chat import ChatFormat, stop_ids_of
from agentrl.llm.hardware import pick_device, pick_dtype
from agentrl.llm.loading import load_model, load_tokenizer
from agentrl.llm.scoring import load_sampler, score_held_out
from agentrl.recipe import Recipe
from agentrl.runs.console import format_score, say
from agentrl.runs.files import publish
from agentrl.runs.folder import Run
from agentrl_envs.calls import OPEN

FORMAT_VERSION = 1
_TASKS_COMPARED = 20


def write_export(run: Run, recipe: Recipe, game: Game, folder: Path) -> dict[str, Any]:
    folder.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=f".{folder.name}.", dir=folder.parent) as scratch:
        draft = Path(scratch, "model")
        chat = _write_model(run.model, recipe, draft)
        scores = {"before": run.result["before"], "run": run.result["after"]}
        # Most servers apply no grammar, so that score is the one to expect of them.
        for grammar in dict.fromkeys([recipe.rollout.grammar, False]):
            say(f"Scoring the export with the grammar {'on' if grammar else 'off'}...", stderr=True)
            setting = recipe.model_copy(update={"rollout": recipe.rollout.model_copy(update={"grammar": grammar})})
            sampler = load_sampler(str(draft), setting)
            score = score_held_out(sampler, recipe.env.factory(), recipe.eval.in_training(), recipe.seed)[0]
            scores.setdefault("export", score)
            del sampler
        agent = {
            "format_version": FORMAT_VERSION,
            # Names only: the folder may be published, and the paths are the trainer's own.
            "base_model": Path(recipe.model).name if Path(recipe.model).is_absolute() else recipe.model,
            "environment": Path(recipe.env.id).name,
            "algorithm": recipe.algorithm.name,
            **_prompt(recipe, game),
            "sampling": {"temperature": recipe.eval.temperature, "max_tokens": _longest_reply(recipe)},
            "scores": _without_failures({**scores, "without_grammar": score}),
        }
        (draft / "agent.json").write_text(json.dumps(agent, indent=2, ensure_ascii=False) + "\n", "utf-8", "replace")
        card = jinja2.Template(files(__package__).joinpath("model_card.md.jinja").read_text("utf-8"), trim_blocks=True)
        hermes = chat.call_format.opening.lstrip().startswith(OPEN)
        text = card.render(agent, name=folder.name, hermes=hermes, format_score=format_score)
        (draft / "README.md").write_text(text + "\n", "utf-8")
        publish(draft, folder)
    return agent


def servable_template(tokenizer: Any, thinking: bool) -> str:
    """A template that renders a whole conversation as training built it, a turn at a time."""
    template = tokenizer.chat_template
    # Qwen3's own drops earlier thoughts, which training keeps.
    with suppress(ValueError):
        template = get_training_chat_template(tokenizer) or template
    if "enable_thinking" in template:
        template = f"{{%- set enable_thinking = enable_thinking | default({str(thinking).lower()}) -%}}{template}"
    return template


def _write_model(source: Path, recipe: Recipe, folder: Path) -> ChatFormat:
    # Merged in float32, so that the sum is rounded once.
    model, tokenizer = load_model(str(source), torch.float32), load_tokenizer(str(source))
    model = model.merge_and_unload(safe_merge=True) if isinstance(model, PeftModel) else model
    chat = ChatFormat(tokenizer, stop_ids_of(model), recipe.rollout.thinking > 0)
    temperature = recipe.eval.temperature
    model.generation_config = GenerationConfig(
        eos_token_id=sorted(chat.stop_ids),
        pad_token_id=chat.end_of_turn if tokenizer.pad_token_id is None else tokenizer.pad_token_id,
        max_new_tokens=_longest_reply(recipe),
        do_sample=temperature > 0,
        **{"temperature": temperature, "top_k": 0} if temperature else {},
    )
    model.to(pick_dtype(recipe.dtype, pick_device(recipe.device))).save_pretrained(folder)
    tokenizer.chat_template = servable_template(tokenizer, recipe.rollout.thinking > 0)
    tokenizer.save_pretrained(folder)
    return chat


def _without_failures(scores: Any) -> Any:
    """Their messages may name private paths and hosts."""
    if not isinstance(scores, dict):
        return scores
    return {key: None if key == "first_failure" else _without_failures(value) for key, value in scores.items()}


def _longest_reply(recipe: Recipe) -> int:
    return recipe.rollout.max_tokens + recipe.rollout.thinking


def _prompt(recipe: Recipe, game: Game) -> dict[str, Any]:
    """The system prompt and the tools, unless they differ from task to task."""
    games: list[Game] = []

    class Onlooker:
        def play(self, opened: Any) -> None:
            games.extend(opened)

    play(recipe.env.factory(), Onlooker(), scoring_tasks(recipe.eval.split, _TASKS_COMPARED), 1, _TASKS_COMPARED)
    opened = [each for each in games if not each.episode.failure]
    return {
        "system": game.episode.system if all(each.episode.system == game.episode.system for each in opened) else None,
        "tools": game.tools if all(each.tools == game.tools for each in opened) else None,
    }
