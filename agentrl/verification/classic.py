"""Each classic algorithm on the probe environments, trained as a recipe would be."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

import numpy as np

from agentrl.classic.agent import tuned_torch
from agentrl.classic.preflight import check_recipe
from agentrl.classic.recipe import ClassicRecipe
from agentrl.classic.scoring import score
from agentrl.classic.trainer import Trainer
from agentrl.validation import validate
from agentrl.verification import probes
from agentrl.verification.check import Check
from agentrl.verification.probes import CHAIN_ACTION_VALUES, ENDLESS_VALUE, GAMMA
from agentrl_envs.planning import transition_table

STATES = np.arange(3)[:, None]
BEST_ACTIONS, VALUES = CHAIN_ACTION_VALUES.argmax(1), CHAIN_ACTION_VALUES.max(1)
_SMALL = {"gamma": GAMMA, "hidden": [32]}
_REPLAY = {**_SMALL, "learning_starts": 0, "target_every": 128, "gradient_steps": 16, "learning_rate": 5e-3}
_ON_POLICY = {**_SMALL, "scale_rewards": False, "learning_rate": 1e-2}
POLICY_GRADIENTS: dict[str, dict[str, Any]] = {
    "reinforce": {"envs": 32, "baseline": "critic"},
    "q_actor_critic": {"steps": 4, "learning_rate": 3e-3},
    "a2c": {"steps": 4},
    "ppo": {"steps": 32, "epochs": 4, "batch_size": 64},
}


def tabular() -> Iterator[Check]:
    table = _train("Chain", 1, name="value_iteration", gamma=GAMMA).policy.values
    yield Check("value_iteration", "Q-values of the chain", CHAIN_ACTION_VALUES, table)
    table = _train("Chain", 4_000, name="q_learning", gamma=GAMMA, epsilon=0.5).policy.values
    yield Check("q_learning", "Q-values of the chain", CHAIN_ACTION_VALUES, table, 0.01)
    table = _train("endless", 20_000, name="q_learning", gamma=GAMMA, step_size_decay=0.3).policy.values
    yield Check("q_learning", "value past a time limit", ENDLESS_VALUE, table.max(), 0.02)
    table = _train("Chain", 8_000, name="monte_carlo", gamma=GAMMA, epsilon=0).policy.values
    yield Check("monte_carlo", "Q-values of the chain", CHAIN_ACTION_VALUES, table, 0.02)

    learner = _train(
        "FrozenLake-v1", 300_000, name="q_learning", gamma=GAMMA, epsilon=0.5, envs=64, step_size_decay=0.7
    )
    exact: Any = transition_table(learner.task.example)
    question = "slippery FrozenLake against value iteration"
    yield Check("q_learning", question, exact.value_iteration(GAMMA), learner.policy.values, 0.06)


def deep_q() -> Iterator[Check]:
    for label, options in {
        "dqn": {"double_q": False},
        "dqn, double": {},
        "dqn, prioritized": {"prioritized": True},
    }.items():
        learner = _train("Chain", 4_000, name="dqn", n_steps=1, **_REPLAY, **options)
        yield Check(
            label, "Q-values of the chain", CHAIN_ACTION_VALUES, _outputs(learner, learner.policy.network), 0.02
        )
    learner = _train("endless", 12_000, name="dqn", decay_steps=12_000, **_REPLAY)
    measured = _outputs(learner, learner.policy.network, STATES[:1]).max()
    yield Check("dqn, 3 steps", "value past a time limit", ENDLESS_VALUE, measured, 0.02)


def policy_gradient() -> Iterator[Check]:
    for name, own in POLICY_GRADIENTS.items():
        options = {"name": name, **_ON_POLICY, **own}
        learner = _train("Chain", 12_000, **options, decay_steps=12_000)
        yield _best_actions(name, learner)
        values = _outputs(learner, learner.critic)
        measured = values[range(3), BEST_ACTIONS] if name == "q_actor_critic" else values
        yield Check(name, "its critic's values", VALUES, measured, 0.03)
        if name != "reinforce":
            learner = _train("endless", 8_000, **options)
            measured = _outputs(learner, learner.critic, STATES[:1]).mean()
            yield Check(name, "value past a time limit", ENDLESS_VALUE, measured, 0.05)
        learner = _train("Aim", 30_000, **options, decay_steps=30_000)
        actions = learner.policy.act(np.array([[-1], [1]], np.float32), learner.random, 0)
        yield Check(name, "best continuous actions", [-0.5, 0.5], learner.task.codec.to_env(actions), 0.1)


def search_and_imitation() -> Iterator[Check]:
    for name in ("hill_climbing", "annealing", "evolution"):
        yield _best_actions(name, _train("Chain", 20_000, name=name, episodes=16, noise=2))
    for name in ("bc", "dagger"):
        yield _best_actions(name, _train("Chain", 60, name=name, steps=20, gradient_steps=50))


def teams() -> Iterator[Check]:
    for name in ("iql", "maddpg"):
        learner = _train("Signal", 6_000, name=name, n_steps=1, buffer_size=500, **_REPLAY)
        measured = score(learner.policy, learner.task, _recipe("Signal", 1, {"name": name}))["mean_return"]
        yield Check(name, "return with a signal that the agents invent", 1, measured)


def _recipe(env: str, env_steps: int, algorithm: dict[str, Any]) -> ClassicRecipe:
    env = f"{probes.__name__}:{env}" if hasattr(probes, env) else env
    return validate(
        ClassicRecipe, {"env": {"id": env}, "algorithm": algorithm, "env_steps": env_steps, "validation": False}
    )


def _train(env: str, env_steps: int, **algorithm: Any) -> Any:
    recipe = _recipe(env, env_steps, algorithm)
    task = check_recipe(recipe)
    with tuned_torch(None, task), closing(Trainer(recipe, task)) as trainer:
        while not trainer.finished:
            trainer.update()
    return trainer.learner


def _best_actions(name: str, learner: Any) -> Check:
    return Check(name, "best actions of the chain", BEST_ACTIONS, learner.policy.act(STATES, learner.random, 0))


def _outputs(learner: Any, network: Any, states: np.ndarray = STATES) -> np.ndarray:
    return network.infer(learner.policy.features(states))
