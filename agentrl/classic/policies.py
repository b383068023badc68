"""What a run hands back: a table, a network, or a network for each agent of a team."""

import math
from typing import Any

import numpy as np
from torch import Tensor

from agentrl.classic.codec import Codec, TeamCodec
from agentrl.classic.networks import Network
from agentrl.classic.recipe import IQL, MADDPG, Neural, OnPolicy
from agentrl.classic.state import Stateful
from agentrl.core.losses import entropy

MAX_DEVIATIONS = 10.0


class Moments(Stateful):
    """The running mean and standard deviation of each column."""

    saved = ("count", "mean", "variance", "inverse_std")

    def __init__(self, width: int) -> None:
        self.count, self.mean, self.variance = 0, np.zeros(width), np.zeros(width)
        self.inverse_std = np.ones(width)

    def update(self, rows: np.ndarray) -> None:
        rows = rows.reshape(-1, len(self.mean))
        self.count += len(rows)
        before = rows - self.mean
        self.mean = self.mean + before.sum(0) / self.count
        self.variance = self.variance + ((before * (rows - self.mean)).sum(0) - len(rows) * self.variance) / self.count
        # A column that has not varied yet is left in its own units.
        self.inverse_std = np.where(self.variance > 1e-12, self.variance, 1) ** -0.5


class Policy(Stateful):
    def act(self, observations: np.ndarray, random: np.random.Generator, temperature: float) -> np.ndarray:
        """At temperature 0 the best action, and at 1 a sample of the policy."""
        raise NotImplementedError


class Table(Policy):
    saved = ("values",)

    def __init__(self, codec: Codec) -> None:
        self._categories = codec.categories
        self.values = np.zeros((math.prod(codec.categories), codec.actions))

    def states(self, observations: np.ndarray) -> np.ndarray:
        return np.asarray(
            np.ravel_multi_index(tuple(observations.reshape(-1, len(self._categories)).T), self._categories)
        )

    def act(self, observations: np.ndarray, random: np.random.Generator, temperature: float) -> np.ndarray:
        return _choose(self.values[self.states(observations)], random, temperature)


class NetworkPolicy(Policy):
    """The network scores each discrete action (a logit, or a Q-value), or gives the mean of a Gaussian."""

    saved = ("network", "moments")

    def __init__(self, codec: Codec, settings: Neural, random: np.random.Generator) -> None:
        self.codec = codec
        self.inputs = tuple(codec.observation_space.shape or ()) if codec.pixels else (codec.features,)
        log_stds = codec.actions if codec.continuous and isinstance(settings, OnPolicy) else 0
        # A team starts with opinions, since nobody can learn to listen to a speaker who says everything at random.
        gain = 2.0 if isinstance(settings, IQL | MADDPG) else 0.01
        self.network = Network(
            self.inputs, codec.actions, settings, random, gain, log_stds, getattr(settings, "dueling", False)
        )
        self.squashed = isinstance(settings, MADDPG) and codec.continuous
        plain = codec.pixels or codec.categories or not settings.normalise_observations
        self.moments = None if plain else Moments(codec.features)
        self._offsets = np.cumsum([0, *codec.categories[:-1]])

    def features(self, observations: np.ndarray) -> np.ndarray:
        """The network's input, with the leading dimensions merged into one."""
        if self.codec.pixels:
            return observations.reshape(-1, *self.inputs)
        rows = observations.reshape(-1, observations.shape[-1])
        if self.codec.categories:
            one_hot = np.zeros((len(rows), self.codec.features), np.float32)
            one_hot[np.arange(len(rows))[:, None], rows + self._offsets] = 1
            return one_hot
        if self.moments:
            rows = ((rows - self.moments.mean) * self.moments.inverse_std).astype(np.float32)
            return np.minimum(np.maximum(rows, -MAX_DEVIATIONS), MAX_DEVIATIONS)
        return rows

    def observe(self, observations: np.ndarray) -> None:
        if self.moments:
            self.moments.update(observations)

    def act(self, observations: np.ndarray, random: np.random.Generator, temperature: float) -> np.ndarray:
        return self.choose(self.network.infer(self.features(observations)), random, temperature)

    def choose(self, outputs: np.ndarray, random: np.random.Generator, temperature: float) -> np.ndarray:
        if not self.codec.continuous:
            return _choose(outputs, random, temperature)
        if temperature and len(self.network.free):
            std = temperature * np.exp(self.network.free.detach().numpy())
            return outputs + std * random.standard_normal(outputs.shape, np.float32)
        return np.tanh(outputs) if self.squashed else outputs

    def log_probs(self, outputs: Tensor, actions: Tensor) -> Tensor:
        if not self.codec.continuous:
            return outputs.log_softmax(1).gather(1, actions[:, None]).view(-1)
        log_std = self.network.free
        return -(((actions - outputs) / log_std.exp()).square() / 2 + log_std + math.log(2 * math.pi) / 2).sum(-1)

    def mean_entropy(self, outputs: Tensor) -> Tensor:
        if self.codec.continuous:
            return (self.network.free + math.log(2 * math.pi * math.e) / 2).sum()
        return entropy(outputs.log_softmax(-1)).mean()


class TeamPolicy(Policy):
    """Each agent acts on its own observation alone."""

    saved = ("members",)

    def __init__(self, codec: TeamCodec, settings: Neural, random: np.random.Generator) -> None:
        self.members = [NetworkPolicy(member, settings, random) for member in codec.members]
        self._columns = codec.observation_columns

    def views(self, observations: np.ndarray) -> list[tuple[NetworkPolicy, np.ndarray]]:
        return [(member, observations[..., own]) for member, own in zip(self.members, self._columns, strict=True)]

    def observe(self, observations: np.ndarray) -> None:
        for member, own in self.views(observations):
            member.observe(own)

    def act(self, observations: np.ndarray, random: np.random.Generator, temperature: float) -> np.ndarray:
        actions = [member.act(own, random, temperature) for member, own in self.views(observations)]
        return np.column_stack(actions).astype(np.float32)


def make_policy(codec: Any, algorithm: Any, random: np.random.Generator) -> Any:
    if isinstance(codec, TeamCodec):
        return TeamPolicy(codec, algorithm, random)
    return NetworkPolicy(codec, algorithm, random) if isinstance(algorithm, Neural) else Table(codec)


def _choose(scores: np.ndarray, random: np.random.Generator, temperature: float) -> np.ndarray:
    # The largest score after adding Gumbel noise is a sample of the softmax.
    return (scores + random.gumbel(0, temperature, scores.shape) if temperature else scores).argmax(-1)
