"""Runs a learner one update at a time, and keeps the policy that did best on validation episodes."""

import copy
import math
import time
from collections import defaultdict
from statistics import fmean
from typing import Any

from agentrl.classic.algorithms import LEARNERS
from agentrl.classic.arena import Arena
from agentrl.classic.environments import Task
from agentrl.classic.policies import make_policy
from agentrl.classic.recipe import ClassicRecipe
from agentrl.classic.scoring import summarise, validate_against
from agentrl.classic.state import Stateful, restore, snapshot
from agentrl_envs import UsageError


class Trainer(Stateful):
    saved = ("learner", "updates", "best", "best_return", "bar")

    def __init__(self, recipe: ClassicRecipe, task: Task) -> None:
        self._recipe, self._validation_arena = recipe, Arena(task)
        self.learner = LEARNERS[recipe.algorithm.name](task, recipe.algorithm, recipe.seed)
        self.updates = 0
        self.best = make_policy(task.codec, recipe.algorithm, copy.deepcopy(self.learner.random))
        self.best_return: float | None = None
        self.bar: float | None = None
        """What the first few validation episodes must promise for the rest to be played."""

    @property
    def policy(self) -> Any:
        """The one to hand back."""
        return self.learner.policy if self.best_return is None else self.best

    @property
    def reached_target(self) -> bool:
        target = self._recipe.stop_at
        return target is not None and self.best_return is not None and self.best_return >= target

    @property
    def finished(self) -> bool:
        solved = self.reached_target or (self.learner.exact and self.updates > 0)
        return solved or self.learner.arena.env_steps >= self._recipe.env_steps

    def update(self) -> dict[str, Any]:
        """Learn for the next `update_steps` environment steps, and return their line of metrics."""
        recipe, arena, started = self._recipe, self.learner.arena, time.perf_counter()
        stretch = recipe.update_steps or 1
        goal = min((arena.env_steps // stretch + 1) * stretch, recipe.env_steps)
        history = defaultdict(list)
        while arena.env_steps < goal:
            for name, value in self.learner.learn().items():
                history[name].append(value)
            if self.learner.exact:
                break
        self.updates += 1
        means = {name: fmean(values) for name, values in history.items()}
        if not all(map(math.isfinite, means.values())):
            raise UsageError(
                f"The loss is not finite after {arena.env_steps:,} steps. Try a lower algorithm.learning_rate."
            )
        metrics = {"update": self.updates, "env_steps": arena.env_steps, **summarise(arena.finished), **means}
        arena.finished = []
        if recipe.validation and (self.updates % recipe.validation.every == 0 or self.finished):
            metrics["validation_return"] = self._validate(recipe.validation.episodes)
        return metrics | {"seconds": time.perf_counter() - started}

    def close(self) -> None:
        self.learner.arena.close()
        self._validation_arena.close()

    def _validate(self, episodes: int) -> float:
        policy = self.learner.policy
        opening, mean_return = validate_against(self.bar, policy, self._validation_arena, self._recipe, episodes)
        if self.best_return is None or mean_return > self.best_return:
            restore(self.best, copy.deepcopy(snapshot(policy)))
            # The first few may be harder than the rest.
            self.best_return, self.bar = mean_return, min(opening, mean_return)
        return mean_return
