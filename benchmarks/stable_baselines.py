"""PPO, A2C and DQN beside Stable-Baselines3, on one thread each. Needs the benchmark extra.

    python benchmarks/stable_baselines.py [RECIPE ...] [--seeds N] [--share FRACTION]

For each pair of algorithm and task it runs Stable-Baselines3 at the RL Zoo's settings, agentrl at the same settings,
and agentrl's shipped recipe. No clock includes imports, or the judging described in `Judge`. The shipped recipe's
includes its own validation episodes.
"""

import argparse
import math
import time
from statistics import median

import stable_baselines3 as sb3
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from agentrl.classic.agent import tuned_torch
from agentrl.classic.arena import Arena
from agentrl.classic.environments import Task
from agentrl.classic.recipe import ClassicSetting
from agentrl.classic.scoring import score, validate_against
from agentrl.classic.trainer import Trainer
from agentrl.recipe_files import read_recipe
from agentrl.runs.console import print_table
from agentrl.training import complete_recipe

TASKS = {"cartpole": ("CartPole-v1", 475), "acrobot": ("Acrobot-v1", -85)}
JUDGE_EVERY, TURN_STEPS = 5_000, 1_000

WIDE = {"policy_kwargs": {"net_arch": [256, 256]}}
# Steps, environments, whether observations and rewards are normalised, and what differs from the library's defaults.
ZOO = {
    "ppo-cartpole": (
        100_000,
        8,
        False,
        {
            "n_steps": 32,
            "batch_size": 256,
            "n_epochs": 20,
            "gamma": 0.98,
            "gae_lambda": 0.8,
            "learning_rate": lambda left: 1e-3 * left,
            "clip_range": lambda left: 0.2 * left,
        },
    ),
    "a2c-cartpole": (500_000, 8, False, {}),
    "dqn-cartpole": (
        50_000,
        1,
        False,
        {
            **WIDE,
            "learning_rate": 2.3e-3,
            "batch_size": 64,
            "buffer_size": 100_000,
            "learning_starts": 1_000,
            "train_freq": 256,
            "gradient_steps": 128,
            "target_update_interval": 10,
            "exploration_fraction": 0.16,
            "exploration_final_eps": 0.04,
        },
    ),
    "ppo-acrobot": (1_000_000, 16, True, {"n_steps": 256, "n_epochs": 4, "gae_lambda": 0.94}),
    "a2c-acrobot": (500_000, 16, True, {}),
    "dqn-acrobot": (
        100_000,
        1,
        False,
        {
            **WIDE,
            "learning_rate": 6.3e-4,
            "batch_size": 128,
            "buffer_size": 50_000,
            "learning_starts": 0,
            "train_freq": 4,
            "gradient_steps": 4,
            "target_update_interval": 250,
            "exploration_fraction": 0.12,
            "exploration_final_eps": 0.1,
        },
    ),
}


class Judge:
    """Keeps a run's clock, and notes when its greedy policy first averages the target on 100 validation episodes."""

    def __init__(self, name):
        env_id, self.target = TASKS[name.split("-")[1]]
        self.setting = ClassicSetting(env={"id": env_id})
        self.task = Task(self.setting.env.factory())
        self.arena, self.reached, self.next_look = Arena(self.task), None, JUDGE_EVERY
        self.seconds = self.steps = 0

    def start(self):
        self.started = time.perf_counter()

    def stop(self, policy, steps):
        self.seconds, self.steps = self.seconds + time.perf_counter() - self.started, steps
        if self.reached is None and steps >= self.next_look:
            self.next_look = (steps // JUDGE_EVERY + 1) * JUDGE_EVERY
            if validate_against(self.target, policy, self.arena, self.setting, 100)[1] >= self.target:
                self.reached = self.seconds

    def result(self, policy):
        # A last look, since a run may end between two.
        self.next_look = 0
        self.start()
        self.stop(policy, self.steps)
        final = score(policy, self.task, self.setting)["mean_return"]
        return {"seconds": self.seconds, "rate": self.steps / self.seconds, "reached": self.reached, "final": final}


class Ours:
    def __init__(self, name, settings, seed):
        self.judge = Judge(name)
        self.judge.start()
        self.trainer = Trainer(complete_recipe({**settings, "seed": seed}), self.judge.task)
        self.judge.stop(None, 0)

    def advance(self, steps=math.inf):
        while self.judge.steps < steps and not self.trainer.finished:
            self.judge.start()
            self.judge.stop(self.trainer.learner.policy, self.trainer.update()["env_steps"])

    def finish(self):
        self.advance()
        return self.judge.result(self.trainer.policy)


class TakingTurns(BaseCallback):
    """Every thousand steps the peer waits for agentrl to catch up, so a machine's changing speed meets both."""

    def __init__(self, judge, ours):
        super().__init__()
        self.judge, self.ours = judge, ours

    def act(self, observations, *_):
        normaliser = self.model.get_vec_normalize_env()
        observations = normaliser.normalize_obs(observations) if normaliser else observations
        return self.model.predict(observations, deterministic=True)[0]

    def _on_rollout_start(self):
        if self.model.num_timesteps // TURN_STEPS > self.judge.steps // TURN_STEPS:
            self.judge.stop(self, self.model.num_timesteps)
            self.ours.advance(self.model.num_timesteps)
            self.judge.start()

    def _on_step(self):
        return True


def at_zoo_settings(name, share):
    """The peer's result and ours, for seed 0."""
    algorithm, task = name.split("-")
    steps, envs, normalise, options = ZOO[name]
    env = make_vec_env(TASKS[task][0], envs, seed=0)
    env = VecNormalize(env) if normalise else env
    model = getattr(sb3, algorithm.upper())("MlpPolicy", env, seed=0, device="cpu", **options)
    turns = TakingTurns(Judge(name), Ours(name, same_settings(name, model, share), seed=0))
    turns.judge.start()
    model.learn(int(share * steps), turns)
    turns.judge.stop(turns, model.num_timesteps)
    return turns.judge.result(turns), turns.ours.finish()


def same_settings(name, model, share):
    """Read from the peer's own model, so that its defaults are matched too."""
    algorithm, task = name.split("-")
    steps, envs, normalise, _ = ZOO[name]
    steps = int(share * steps)
    ours = {"name": algorithm, "envs": envs, "normalise_observations": normalise, "learning_rate": model.lr_schedule(1)}
    ours |= {key: getattr(model, key) for key in ("gamma", "max_grad_norm")}
    ours["activation"] = model.policy.activation_fn.__name__.lower()
    ours["decay_steps"] = steps if callable(model.learning_rate) else None
    if algorithm == "dqn":
        ours |= {key: getattr(model, key) for key in ("batch_size", "buffer_size", "learning_starts", "gradient_steps")}
        ours |= {
            "hidden": model.policy.net_arch,
            "steps": model.train_freq.frequency,
            "double_q": False,
            "dueling": False,
            "n_steps": 1,
        }
        ours |= {"target_every": model.target_update_interval, "epsilon": model.exploration_final_eps}
        ours["exploration_steps"] = int(model.exploration_fraction * steps)
    else:
        ours |= {"hidden": model.policy.net_arch["pi"], "steps": model.n_steps, "scale_rewards": normalise}
        ours["entropy_weight"] = model.ent_coef
    if algorithm == "a2c":
        ours |= {"n_steps": model.n_steps, "optimizer": "rmsprop"}
    if algorithm == "ppo":
        ours |= {"epochs": model.n_epochs, "batch_size": model.batch_size, "gae_lambda": model.gae_lambda}
        ours["clip"] = model.clip_range(1)
    return {
        "env": {"id": TASKS[task][0]},
        "algorithm": ours,
        "env_steps": steps,
        "update_steps": 1_000,
        "validation": False,
    }


def row(name, who, results, peer):
    def each(key, form):
        return " ".join("-" if result[key] is None else format(result[key], form) for result in results)

    rate, seconds = (median(result[key] for result in results) for key in ("rate", "seconds"))
    gain = f"{peer['seconds'] / seconds:.1f}x" if who == "shipped recipe" else f"{rate / peer['rate']:.2f}x"
    return [name, who, f"{rate:,.0f}", each("seconds", ".1f"), gain, each("reached", ".1f"), each("final", ".1f")]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(ZOO))
    parser.add_argument("--seeds", type=int, default=5, help="of the shipped recipes; the others run seed 0")
    parser.add_argument("--share", type=float, default=1.0, help="of the Zoo's steps, for a quick look")
    arguments = parser.parse_args()
    # Both get one thread and the same help with denormal numbers, and neither pays for a first use of torch.
    with tuned_torch(1, Judge("ppo-cartpole").task):
        at_zoo_settings("ppo-cartpole", 0.01)
        for name in arguments.names:
            peer, equal = at_zoo_settings(name, arguments.share)
            shipped = [Ours(name, read_recipe(name), seed).finish() for seed in range(arguments.seeds)]
            results = {"Stable-Baselines3": [peer], "same settings": [equal], "shipped recipe": shipped}
            header = ["Recipe", "Run", "Steps/s", "Seconds", "Gain", "First at target", "Final return"]
            print_table(header, [row(name, who, each, peer) for who, each in results.items() if each])


if __name__ == "__main__":
    main()
