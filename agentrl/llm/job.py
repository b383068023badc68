"""A language-model recipe from start to finish: score, train, save, score again."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from accelerate import PartialState
from peft import LoraConfig
from peft.utils.error import NoMatchingPeftModuleError
from transformers import PrinterCallback
from transformers.integrations import get_available_reporting_integrations

from agentrl.episodes import training_tasks
from agentrl.llm import processes
from agentrl.llm.callbacks import Recorder, StopOnSignal
from agentrl.llm.config import AgentConfig
from agentrl.llm.hardware import pick_device
from agentrl.llm.loading import is_adapter
from agentrl.llm.sampler import Sampler
from agentrl.llm.scoring import load_sampler, score_held_out
from agentrl.llm.trainer import AgentTrainer
from agentrl.recipe import Recipe
from agentrl.runs.console import UpdateProgress, format_duration, format_score, print_summary, say
from agentrl.runs.files import publish
from agentrl.runs.folder import Run, claim
from agentrl.runs.report import write_report
from agentrl_envs import UsageError
from agentrl_envs.errors import suggest


def run_recipe(recipe: Recipe, folder: Path, resume: bool, numbered: bool) -> Run:
    state = PartialState(cpu=pick_device(recipe.device) == "cpu")
    with _claim_together(folder, resume, numbered) as run:
        _train(recipe, run, state.is_main_process)
        state.wait_for_everyone()
        # From the saved files, so that the score is that of the model which the user gets.
        _score("after", load_sampler(str(run.model), recipe), recipe, run, state.is_main_process)
        if state.is_main_process:
            write_report(run)
            print_summary(run)
        state.wait_for_everyone()
    return run


def try_recipe(recipe: Recipe) -> None:
    with TemporaryDirectory() as folder:
        trainer = _build_trainer(recipe.model_copy(update={"updates": 1, "report_to": []}), Path(folder))
        task = training_tasks(recipe.seed, 0, 1, 1)
        (episode,), (trace,) = trainer.sampler.sample(trainer.make_env, task, recipe.rollout.temperature)
        say("One episode, exactly as the model sees it\n", "bold")
        say(trainer.sampler.chat.decode(trace.ids) + "\n")
        for number, turn in enumerate(episode.turns, 1):
            say(f"Turn {number}: reward {turn.reward:g}{', invalid' * turn.invalid}")
        if episode.turns:
            say(f"Last observation: {episode.turns[-1].observation!r}")
        outcome = f"failed: {episode.failure}" if episode.failure else "solved" if episode.success else "not solved"
        say(f"{len(trace.ids)} tokens, of which {len(trace.choices)} were sampled; {outcome}")

        say("\nTiming one update...", stderr=True)
        trainer.args.save_strategy = "no"
        trainer.train()
    update = trainer.state.log_history[0]
    scoring = 2 * recipe.eval.episodes * update["rollout_seconds"] / (recipe.rollout.tasks * recipe.rollout.group)
    say(
        f"One update took {update['seconds']:.1f} s. At that pace, {recipe.updates} updates take "
        f"{format_duration(recipe.updates * update['seconds'])}, and scoring takes {format_duration(scoring)}. "
        "Updates usually get faster as replies grow alike."
    )


def _train(recipe: Recipe, run: Run, is_main: bool) -> None:
    trainer = _build_trainer(recipe, run.checkpoints)
    checkpoint, scored = processes.from_all((run.last_checkpoint, run.result["before"]))[0]
    hardware = {
        "device": trainer.args.device.type,
        "dtype": str(trainer.network.dtype).removeprefix("torch."),
        "processes": trainer.args.world_size,
        "batches": "trie" if trainer.network.uses_trie else "flat rows",
    }
    if is_main:
        run.begin(recipe, hardware)
        say(f"{run.path}: {recipe.algorithm.name} on {hardware['device']}, {hardware['dtype']}", stderr=True)
    if not scored:
        _score("before", trainer.sampler, recipe, run, is_main)

    trainer.add_callback(stop := StopOnSignal())
    with stop.listening(), ExitStack() as showing:
        if is_main:
            progress = UpdateProgress(run.saved_updates, recipe.updates)
            showing.enter_context(progress.bar)
            trainer.add_callback(Recorder(run, progress))
        trainer.train(checkpoint and str(checkpoint))
    if stop.received:
        if is_main:
            say(f"Saved update {run.saved_updates}. To go on: {run.resume_command}", stderr=True)
        stop.exit()

    draft = run.path / ".model.partial"
    trainer.save_model(str(draft))
    if is_main:
        publish(draft, run.model)


def _score(stage: str, sampler: Sampler, recipe: Recipe, run: Run, is_main: bool) -> None:
    if is_main:
        say(f"Scoring {recipe.eval.episodes} {recipe.eval.split} tasks {stage} training...", stderr=True)
    result, episodes = score_held_out(sampler, recipe.env.factory(), recipe.eval, recipe.seed)
    if is_main:
        run.record(stage, result, episodes)
        say(format_score(result), stderr=True)


def _build_trainer(recipe: Recipe, output: Path) -> AgentTrainer:
    for tracker in set(recipe.report_to) - set(installed := get_available_reporting_integrations()):
        raise UsageError(
            f"report_to names '{tracker}', which is not an installed tracker. {suggest(tracker, installed)}"
        )
    args = AgentConfig(
        output_dir=str(output),
        max_steps=recipe.updates,
        save_steps=recipe.save_every,
        save_total_limit=recipe.keep_checkpoints,
        use_cpu=recipe.device == "cpu",
        disable_tqdm=True,
        **{
            key: getattr(recipe, key)
            for key in (
                "algorithm",
                "rollout",
                "seed",
                "dtype",
                "token_budget",
                "activation_checkpointing",
                "report_to",
            )
        },
    )
    adapter = None
    if is_adapter(recipe.model):
        if recipe.lora is None:
            raise UsageError(f"{recipe.model} is an adapter, so lora=false cannot fine-tune it in full.")
    elif lora := recipe.lora:
        adapter = LoraConfig(
            r=lora.rank, lora_alpha=lora.alpha, target_modules=lora.target_modules, task_type="CAUSAL_LM"
        )
    try:
        trainer = AgentTrainer(recipe.model, recipe.env.factory(), args, peft_config=adapter)
    except NoMatchingPeftModuleError as error:
        raise UsageError(f"lora.target_modules: {error}") from error
    trainer.remove_callback(PrinterCallback)
    return trainer


@contextmanager
def _claim_together(folder: Path, resume: bool, numbered: bool) -> Iterator[Run]:
    """The first process holds the folder. The others learn which it is, or why there is none."""
    with ExitStack() as holding:
        outcome: Run | UsageError | None = None
        if processes.rank_and_size()[0] == 0:
            try:
                outcome = holding.enter_context(claim(folder, resume, numbered))
            except UsageError as error:
                outcome = error
        outcome = processes.from_all(outcome)[0]
        if not isinstance(outcome, Run):
            raise UsageError(str(outcome))
        yield outcome
