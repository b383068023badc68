"""`agentrl.export`: a run's model as a folder that any engine can serve."""

import os
from pathlib import Path
from typing import Any

from agentrl.preflight import check_env
from agentrl.recipe import Recipe
from agentrl.recipe_files import override
from agentrl.runs.folder import Run
from agentrl.validation import validate
from agentrl_envs import UsageError


def export(run: str | Path | Run, folder: str | Path, *overrides: str, **settings: Any) -> dict[str, Any]:
    """Returns what `agent.json` holds. `overrides` and keywords change the run's settings, as in `evaluate`."""
    run, folder = Run(Path(run)), Path(folder)
    if not run.exists:
        raise UsageError(f"{run.path} is not a run folder.")
    if "model" not in run.settings():
        raise UsageError(f"{run.path} is a classic run. Only language models are exported; agentrl.Agent loads it.")
    run.finished_model()
    if folder.is_file() or (folder.is_dir() and (any(folder.iterdir()) or folder.samefile("."))):
        raise UsageError(f"{folder} is in use. Choose a new or an empty folder.")
    if not os.access(above := next(each for each in folder.resolve().parents if each.exists()), os.W_OK | os.X_OK):
        raise UsageError(f"Cannot write to {above}.")
    recipe = validate(Recipe, override(run.settings(), overrides, settings))
    game = check_env(recipe.env.factory(), recipe.eval.split)

    from agentrl.llm.export import write_export

    return write_export(run, recipe, game, folder.resolve())
