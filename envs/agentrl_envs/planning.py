"""Exact answers for a task that publishes its transition table, as FrozenLake, Taxi and CliffWalking do."""

from dataclasses import dataclass

import gymnasium
import numpy as np

MAX_SWEEPS = 100_000
TOLERANCE = 1e-10


@dataclass(frozen=True)
class TransitionTable:
    """Each array but `starts` is `[states, actions, outcomes]`."""

    probabilities: np.ndarray
    next_states: np.ndarray
    rewards: np.ndarray
    continues: np.ndarray
    starts: np.ndarray

    def action_values(self, values: np.ndarray, gamma: float) -> np.ndarray:
        return (self.probabilities * (self.rewards + gamma * self.continues * values[self.next_states])).sum(-1)

    def value_iteration(self, gamma: float) -> np.ndarray:
        """The optimal action values, `[states, actions]`."""
        values = np.zeros(len(self.starts))
        for _ in range(MAX_SWEEPS):
            action_values = self.action_values(values, gamma)
            previous, values = values, action_values.max(1)
            if np.abs(values - previous).max() < TOLERANCE:
                break
        return action_values

    def expected_return(self, steps: int, actions: np.ndarray | None = None) -> float:
        """Undiscounted, within a time limit: of the given action in each state, or else of the best possible play."""
        states, values = np.arange(len(self.starts)), np.zeros(len(self.starts))
        for _ in range(steps):
            action_values = self.action_values(values, gamma=1)
            values = action_values.max(1) if actions is None else action_values[states, actions]
        return float(self.starts @ values)


def transition_table(env: gymnasium.Env) -> TransitionTable | None:
    """From `P[state][action]`, a list of (probability, next state, reward, terminated), and `initial_state_distrib`."""
    table, starts = (getattr(env.unwrapped, name, None) for name in ("P", "initial_state_distrib"))
    # A fickle passenger changes destination outside Taxi's table.
    if table is None or starts is None or getattr(env.unwrapped, "fickle_passenger", False):
        return None
    states, actions = len(table), len(table[0])
    outcomes = max(len(table[state][action]) for state, action in np.ndindex(states, actions))
    padded = np.zeros((states, actions, outcomes, 4))
    for state, action in np.ndindex(states, actions):
        padded[state, action, : len(table[state][action])] = table[state][action]
    probabilities, next_states, rewards, terminated = np.moveaxis(padded, -1, 0)
    return TransitionTable(probabilities, next_states.astype(int), rewards, 1 - terminated, np.asarray(starts))
