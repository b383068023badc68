"""Refuses an algorithm that cannot learn a task, or would not fit in memory, before any slow work."""

import math
import os
from itertools import pairwise
from pathlib import Path

import psutil

from agentrl.classic import recipe as schema
from agentrl.classic.codec import TeamCodec
from agentrl.classic.environments import STACKED_FRAMES, Task
from agentrl.runs.folder import Run
from agentrl_envs import UsageError
from agentrl_envs.experts import expert_for
from agentrl_envs.planning import transition_table

MAX_TABLE = 50_000_000
PROCESS_BYTES = 500_000_000
# Weights, gradient and two moments, for an actor and a critic or target, and for the best policy so far.
WEIGHT_COPIES = 10


def check_recipe(recipe: schema.ClassicRecipe) -> Task:
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise UsageError("A classic run is one process. To use more cores, run several seeds with agentrl sweep.")
    task, algorithm = Task(recipe.env.factory()), recipe.algorithm
    if problem := _misfit(algorithm, task):
        raise UsageError(f"{algorithm.name} cannot learn {recipe.env.id}, {problem}")
    if isinstance(algorithm, schema.Imitation):
        if algorithm.expert == "scripted":
            expert_for(task.example)
        elif not Run(Path(algorithm.expert)).exists:
            raise UsageError(f"algorithm.expert is 'scripted' or a run folder, and {algorithm.expert} is neither.")
        else:
            from agentrl.classic.agent import Agent

            Agent(algorithm.expert, task)
    if (needed := memory_needed(recipe, task)) > (total := psutil.virtual_memory().total):
        raise UsageError(
            f"This recipe needs about {needed / 1e9:.0f} GB of memory, and the machine has {total / 1e9:.0f} GB. "
            "Make the algorithm's buffer_size, hidden, batch_size, envs or steps smaller."
        )
    return task


def memory_needed(recipe: schema.ClassicRecipe, task: Task) -> int:
    """In bytes, roughly."""
    algorithm, size = recipe.algorithm, task.observation.nbytes
    # A rollout is held as observations and next observations, and again as floats.
    rollout = getattr(algorithm, "envs", 1) * getattr(algorithm, "steps", 1) * (4 * size + 16 * task.codec.features)
    stored = recipe.env_steps if isinstance(algorithm, schema.Imitation) else getattr(algorithm, "buffer_size", 0)
    each = size // STACKED_FRAMES if task.stacks_frames and isinstance(algorithm, schema.DQN) else 2 * size
    widths = [task.codec.features, *getattr(algorithm, "hidden", ())]
    copies = WEIGHT_COPIES + 3 * getattr(algorithm, "population", 0) * getattr(algorithm, "episodes", 1)
    network = 4 * copies * sum(map(math.prod, pairwise(widths))) + 16 * getattr(algorithm, "batch_size", 0) * sum(
        widths
    )
    return PROCESS_BYTES + network + rollout + min(stored, recipe.env_steps) * (each + 100)


def _misfit(algorithm: schema.Algorithm, task: Task) -> str | None:
    codec, for_teams = task.codec, isinstance(algorithm, schema.IQL | schema.MADDPG)
    if isinstance(codec, TeamCodec):
        if not for_teams:
            return "which has several agents. Use iql or maddpg."
        if isinstance(algorithm, schema.IQL) and any(member.continuous for member in codec.members):
            return "whose actions are continuous. Use maddpg."
        if any(member.continuous and not member.bounded for member in codec.members):
            return "whose actions have no bounds."
        return None
    others = "ppo" if codec.continuous else "dqn or ppo"
    if for_teams:
        return f"which has one agent. Use {others}."
    if codec.continuous and isinstance(algorithm, schema.Tabular | schema.DQN):
        return f"whose actions are continuous ({codec.action_space}). Use ppo."
    if isinstance(algorithm, schema.Tabular):
        if not codec.categories or math.prod(codec.categories) * codec.actions > MAX_TABLE:
            return f"whose observations are not a few discrete values that can index a table. Use {others}."
        if isinstance(algorithm, schema.ValueIteration) and not transition_table(task.example):
            return "which does not publish its transitions. Use q_learning."
    with_action_input = isinstance(algorithm, schema.QActorCritic) and codec.continuous
    if codec.pixels and (isinstance(algorithm, schema.Search) or with_action_input):
        return f"whose observations are images. Use {others}."
    return None
