"""`agentrl.evaluate`: score any policy on an environment's held-out tasks."""

from pathlib import Path
from typing import Any

from agentrl.classic import scoring as classic
from agentrl.classic.environments import Task, is_classic
from agentrl.classic.recipe import ClassicSetting
from agentrl.episodes import play, scoring_tasks
from agentrl.policies import SCRIPTED
from agentrl.preflight import check_env
from agentrl.recipe import Env, Setting
from agentrl.recipe_files import override
from agentrl.runs.folder import POLICY_FILE, Run
from agentrl.scores import score
from agentrl.validation import validate
from agentrl_envs import UsageError
from agentrl_envs.errors import suggest


def evaluate(policy: str | Path | Run, *overrides: str, **settings: Any) -> dict[str, Any]:
    """`policy` is a run folder, a Hub id, a model folder, `expert` or `random`.

    A run folder brings its own settings. `overrides` (`"env.level=2"`) and keywords (`env={"level": 2}`) change them.
    """
    name, stored = str(policy), {}
    run = Run(Path(policy))
    if (run.path / POLICY_FILE).is_file():
        run = Run(run.path.resolve().parent)
    classic_run = False
    if name not in SCRIPTED and run.exists:
        classic_run = "model" not in run.settings()
        keys = (ClassicSetting if classic_run else Setting).model_fields
        stored = {key: value for key, value in run.settings().items() if key in keys}
        name = str(run.finished_model())
    elif name not in SCRIPTED and "/" in name and not run.path.exists():
        # `runs/typo` could be a Hub id, but a run beside it makes a slip far likelier.
        neighbours = [str(path) for path in run.path.parent.glob("*") if Run(path).exists]
        if neighbours:
            raise UsageError(f"{name} does not exist. {suggest(name, neighbours)}")
    changed = override(stored, overrides, settings)
    if "env" not in changed:
        raise UsageError(f"'{policy}' is not a run folder, so name the environment, for example env.id=shop.")
    # Given a language model's keys, a scripted policy plays the task as text.
    scripted = name in SCRIPTED and "rollout" not in changed
    if classic_run or (scripted and is_classic(validate(Env, changed["env"], "env").factory())):
        return _evaluate_classic(run.path if classic_run else name, validate(ClassicSetting, changed))
    setting = validate(Setting, changed)
    make_env = setting.env.factory()
    first_game = check_env(make_env)
    if name in SCRIPTED:
        tasks = scoring_tasks(setting.eval.split, setting.eval.episodes, setting.seed)
        episodes = play(make_env, SCRIPTED[name], tasks, setting.rollout.max_turns, at_once=1)
        return score(episodes, setting.eval.split, grammar=False)

    from agentrl.llm.scoring import load_sampler, score_held_out

    sampler = load_sampler(name, setting)
    sampler.check(first_game)
    return score_held_out(sampler, make_env, setting.eval, setting.seed)[0]


def _evaluate_classic(policy: str | Path, setting: ClassicSetting) -> dict[str, Any]:
    task = Task(setting.env.factory())
    if isinstance(policy, str):
        return classic.score(policy, task, setting)

    from agentrl.classic.agent import Agent, tuned_torch

    with tuned_torch(setting.threads, task):
        return classic.score(Agent(policy, task).policy, task, setting)
