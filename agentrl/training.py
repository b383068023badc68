"""`agentrl.train`: from a recipe to a finished run folder."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from agentrl.preflight import check_env
from agentrl.recipe import Recipe
from agentrl.recipe_files import merge, override, read_recipe
from agentrl.runs.folder import Run, latest_run
from agentrl.validation import validate
from agentrl_envs import UsageError

# These change neither what is learned in an update nor how it is scored.
_FREE_ON_RESUME = {
    "updates",
    "save_every",
    "keep_checkpoints",
    "device",
    "token_budget",
    "activation_checkpointing",
    "report_to",
}


def train(
    recipe: str | Path | Mapping[str, Any],
    *overrides: str,
    out: str | Path | None = None,
    resume: bool = False,
    **settings: Any,
) -> Run:
    """`recipe` is a file, a shipped recipe's name or a dict.

    `overrides` (`"env.level=2"`) and keywords (`env={"level": 2}`) change it. Without `out`, the run goes to a new
    folder under `runs/`, and `resume` takes the recipe's latest.
    """
    given = override(read_recipe(recipe), overrides, settings)
    folder = Path(out) if out else Path("runs", "run" if isinstance(recipe, Mapping) else Path(recipe).stem)
    if resume:
        folder = folder if out else latest_run(folder)
        checked = _resumed(Run(folder), given)
    else:
        checked = validate(Recipe, given)
        if out:
            Run(folder).check_unused()
    check_env(checked.env.factory())

    from agentrl.llm.job import run_recipe

    return run_recipe(checked, folder, resume, numbered=not out and not resume)


def dry_run(recipe: str | Path, *overrides: str) -> None:
    """Print one episode as the model sees it, and an estimate of the run's time. Nothing is kept."""
    checked = validate(Recipe, override(read_recipe(recipe), overrides, {}))
    check_env(checked.env.factory())

    from agentrl.llm.job import try_recipe

    try_recipe(checked)


def _resumed(run: Run, given: dict[str, Any]) -> Recipe:
    """The run's own recipe, so that later defaults cannot change it, with the changes that a resume allows."""
    if not run.exists:
        raise UsageError(f"There is no run to resume in {run.path}.")
    before, after = validate(Recipe, run.settings()), validate(Recipe, merge(run.settings(), given))
    for key, was in before:
        if key not in _FREE_ON_RESUME and was != (now := getattr(after, key)):
            if hasattr(was, "model_dump") and hasattr(now, "model_dump"):
                part = next(part for part in {**dict(was), **dict(now)} if dict(was).get(part) != dict(now).get(part))
                key, was, now = f"{key}.{part}", dict(was).get(part), dict(now).get(part)
            raise UsageError(
                f"The run has {key}={was}, and cannot go on with {now}. To continue it as it was: {run.resume_command}"
            )
    if after.updates < run.saved_updates:
        raise UsageError(f"The run has done {run.saved_updates} updates, which is more than updates={after.updates}.")
    return after
