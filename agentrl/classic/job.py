"""A classic recipe from start to finish: score, train, save, score again."""

import shutil
from contextlib import closing
from pathlib import Path

from agentrl.classic import state
from agentrl.classic.agent import tuned_torch
from agentrl.classic.environments import Task
from agentrl.classic.recipe import ClassicRecipe
from agentrl.classic.scoring import score
from agentrl.classic.trainer import Trainer
from agentrl.runs.console import StepProgress, format_duration, format_score, print_summary, say
from agentrl.runs.files import publish
from agentrl.runs.folder import POLICY_FILE, Run, claim
from agentrl.runs.report import write_report
from agentrl.runs.signals import StopRequest
from agentrl_envs import UsageError

STATE_FILE = "state.safetensors"


def run_recipe(recipe: ClassicRecipe, task: Task, folder: Path, resume: bool, numbered: bool) -> Run:
    with (
        tuned_torch(recipe.threads, task),
        closing(Trainer(recipe, task)) as trainer,
        claim(folder, resume, numbered) as run,
    ):
        if checkpoint := run.last_checkpoint:
            state.load(trainer, checkpoint / STATE_FILE)
        run.begin(recipe, {"device": "cpu", "dtype": "float32"})
        say(f"{run.path}: {recipe.algorithm.name} on {recipe.env.id}", stderr=True)
        if not run.result["before"]:
            run.record("before", score(trainer.policy, task, recipe))
        _train(trainer, recipe, run)
        if trainer.reached_target:
            say(f"Stopped: the validation return of {trainer.best_return:.4g} meets stop_at.", stderr=True)
        _publish(trainer.policy, run.model, POLICY_FILE)
        # From the saved file, so that the score is that of the policy which the user gets.
        state.load(trainer.best, run.model / POLICY_FILE)
        run.record("after", score(trainer.best, task, recipe))
        write_report(run)
    print_summary(run)
    return run


def try_recipe(recipe: ClassicRecipe, task: Task) -> None:
    say(f"Observations  {task.example.observation_space}\nActions       {task.example.action_space}")
    say(f"Random play   {format_score(score('random', task, recipe))}")
    with tuned_torch(recipe.threads, task), closing(Trainer(recipe, task)) as trainer:
        line = trainer.update()
        while not trainer.finished and line["env_steps"] < getattr(recipe.algorithm, "learning_starts", 0):
            line = trainer.update()
        before, line = (0, line) if trainer.finished else (line["env_steps"], trainer.update())
    steps = line["env_steps"] - before
    total = line["seconds"] * recipe.env_steps / steps if steps else line["seconds"]
    say(f"{steps:,} steps took {line['seconds']:.2f} s. At that pace, training takes {format_duration(total)}.")


def _train(trainer: Trainer, recipe: ClassicRecipe, run: Run) -> None:
    progress, stop = StepProgress(trainer.learner.arena.env_steps, recipe.env_steps), StopRequest()
    with stop.listening(), progress.bar:
        while not trainer.finished:
            try:
                run.log(metrics := trainer.update())
            except UsageError as error:
                raise UsageError(f"{str(error).rstrip('.')}. To resume: {run.resume_command}") from error
            progress.show(metrics)
            if trainer.updates % recipe.save_every == 0 or trainer.finished or stop.received:
                _publish(trainer, run.checkpoints / f"checkpoint-{trainer.updates}", STATE_FILE)
                run.drop_checkpoints(keep=recipe.keep_checkpoints)
                if not trainer.finished:
                    write_report(run)
                if stop.received:
                    say(f"Saved update {run.saved_updates}. To go on: {run.resume_command}", stderr=True)
                    stop.exit()


def _publish(contents: state.Stateful, folder: Path, name: str) -> None:
    draft = folder.with_name(".partial")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    state.save(state.snapshot(contents), draft / name)
    publish(draft, folder)
