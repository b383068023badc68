"""Replay memory: uniform or prioritized, with each frame of a stacked observation stored once."""

from typing import ClassVar, NamedTuple

import numpy as np

from agentrl.classic.arena import Steps
from agentrl.classic.environments import STACKED_FRAMES
from agentrl.classic.state import Stateful


class Ring(Stateful):
    """The latest `capacity` rows. A row's number counts all that were ever added."""

    saved: ClassVar[tuple[str, ...]] = ("count", "rows")

    def __init__(self, capacity: int) -> None:
        self.capacity, self.count = capacity, 0
        self._array = np.zeros(0)

    def add(self, rows: np.ndarray) -> np.ndarray:
        if not self.count:
            self.rows = rows[:0]
        numbers = np.arange(self.count, self.count + len(rows))
        self._array[numbers % self.capacity] = rows
        self.count += len(rows)
        return numbers

    def __getitem__(self, numbers: np.ndarray) -> np.ndarray:
        return self._array.take(numbers % self.capacity, 0)

    @property
    def rows(self) -> np.ndarray:
        return self._array[: self.count]

    @rows.setter
    def rows(self, rows: np.ndarray) -> None:
        # The system gives a page its memory only when it is first written.
        self._array = np.zeros((self.capacity, *rows.shape[1:]), rows.dtype)
        self._array[: len(rows)] = rows


class Frames(Stateful):
    """Turns stacks of frames into rows of frame numbers. An episode's first stack repeats its first frame."""

    saved = ("ring", "stacks")

    def __init__(self, capacity: int, envs: int) -> None:
        self.ring = Ring(capacity)
        self.stacks = np.full((envs, STACKED_FRAMES), -1)

    def number(self, steps: Steps) -> Steps:
        before, after = [], []
        for time, ended in enumerate(steps.terminated | steps.truncated):
            starting = self.stacks[:, 0] < 0
            self.stacks[starting] = self.ring.add(steps.observations[time, starting, -1])[:, None]
            before.append(self.stacks)
            after.append(np.column_stack([self.stacks[:, 1:], self.ring.add(steps.next_observations[time, :, -1])]))
            self.stacks = np.where(ended[:, None], -1, after[-1])
        return steps._replace(observations=np.array(before), next_observations=np.array(after))


class Priorities(Stateful):
    """A tree of sums with wide nodes, so that a batch takes a few array operations however large the memory is."""

    saved = ("leaves", "highest")
    WIDTH = 32

    def __init__(self, capacity: int) -> None:
        self.highest = 1.0
        self._levels: list[np.ndarray] = []
        while not self._levels or capacity > 1:
            capacity = -(-capacity // self.WIDTH)
            self._levels.append(np.zeros((capacity, self.WIDTH)))

    def set(self, slots: np.ndarray, priorities: np.ndarray | float) -> None:
        self.highest = float(np.max(priorities, initial=self.highest))
        for level in self._levels:
            level.put(slots, priorities)
            slots = slots // self.WIDTH
            priorities = level[slots].sum(1)

    def draw(self, count: int, random: np.random.Generator) -> np.ndarray:
        slots = np.zeros(count, int)
        for level in reversed(self._levels):
            sums = level[slots].cumsum(1)
            slots = slots * self.WIDTH + (sums > random.random((count, 1)) * sums[:, -1:]).argmax(1)
        return slots

    @property
    def leaves(self) -> np.ndarray:
        return self._levels[0].ravel()

    @leaves.setter
    def leaves(self, leaves: np.ndarray) -> None:
        self.set(np.arange(len(leaves)), leaves)


class Batch(NamedTuple):
    """A transition spans up to n steps: `rewards` is their discounted sum, and `discounts` is gamma to that power."""

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    next_observations: np.ndarray
    terminated: np.ndarray
    discounts: np.ndarray


class Replay(Stateful):
    saved = ("columns", "oldest", "frames", "priorities")

    def __init__(self, capacity: int, envs: int, stacks_frames: bool = False, prioritized: bool = False) -> None:
        self.columns = {name: Ring(capacity) for name in Batch._fields}
        self.oldest, self._capacity = 0, capacity
        # How far a stack can reach back: at worst, each step of each environment adds two frames.
        self._reach = 2 * STACKED_FRAMES * envs
        self.frames = Frames(capacity + 2 * self._reach, envs) if stacks_frames else None
        self.priorities = Priorities(capacity) if prioritized else None

    def add(self, steps: Steps, gamma: float, n_steps: int) -> None:
        batch = _span(self.frames.number(steps) if self.frames else steps, gamma, n_steps)
        for ring, rows in zip(self.columns.values(), batch, strict=True):
            numbers = ring.add(rows)
        self.oldest = kept = max(self.oldest, self._count - self._capacity)
        if self.frames:
            # Frames run out a little before transitions do, since an episode has one more frame than steps.
            lost = self.frames.ring.count - self.frames.ring.capacity
            suspects = np.arange(kept, min(kept + 2 * (len(numbers) + self._reach), self._count))
            self.oldest = int(suspects[self.columns["observations"][suspects][:, 0] < lost].max(initial=kept - 1)) + 1
        if self.priorities:
            self.priorities.set(numbers % self._capacity, self.priorities.highest)
            self.priorities.set(np.arange(kept, self.oldest) % self._capacity, 0.0)

    def sample(self, count: int, random: np.random.Generator) -> tuple[Batch, np.ndarray]:
        """Transitions, and the slots that hold them."""
        if self.priorities:
            slots = self.priorities.draw(count, random)
        else:
            slots = random.integers(self.oldest, self._count, count) % self._capacity
        batch = Batch(*(ring[slots] for ring in self.columns.values()))
        if self.frames:
            ring = self.frames.ring
            batch = batch._replace(
                observations=ring[batch.observations], next_observations=ring[batch.next_observations]
            )
        return batch, slots

    @property
    def _count(self) -> int:
        return self.columns["actions"].count


def _span(steps: Steps, gamma: float, n_steps: int) -> Batch:
    """Join each step with those after it, as far as its episode and these rows go."""
    length, envs = steps.terminated.shape
    last, lanes = np.arange(length)[:, None].repeat(envs, 1), np.arange(envs)
    rewards, discounts = steps.rewards.reshape(length, envs, -1), np.full((length, envs), gamma, np.float32)
    sums, goes_on = rewards, ~(steps.terminated | steps.truncated)
    goes_on[-1] = False
    for _ in range(min(n_steps, length) - 1):
        extended = goes_on[last, lanes]
        last = last + extended
        sums = sums + (extended * discounts)[..., None] * rewards[last, lanes]
        discounts = np.where(extended, gamma * discounts, discounts)
    ends = steps.next_observations[last, lanes], steps.terminated[last, lanes]
    columns = (steps.observations, steps.actions, sums.reshape(steps.rewards.shape), *ends, discounts)
    return Batch(*(column.reshape(length * envs, *column.shape[2:]) for column in columns))
