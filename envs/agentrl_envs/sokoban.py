"""`sokoban`: push one box onto its target."""

from collections import deque
from itertools import product
from math import inf

from agentrl_envs.puzzle import DIRECTIONS, Cell, Puzzle, beside, draw_grid
from agentrl_envs.splits import split_of

SIZE = 6
CELLS = set(product(range(SIZE), range(SIZE)))
INSIDE = list(product(range(1, SIZE - 1), range(1, SIZE - 1)))
FEWEST_WALLS, MOST_WALLS = 2, 4
SOLUTION_LENGTHS = range(2, 9)

State = tuple[Cell, Cell]
"""The player and the box."""


class Sokoban(Puzzle):
    """Push a box onto its target in a 6x6 room.

    Consecutive seeds take turns over shortest solutions of 2 to 8 moves. The splits share no room.
    """

    moves = tuple(DIRECTIONS)
    rules = (
        "Move P to push the box X onto the target O. You cannot pull. # is a wall, _ is floor, S is you on the target. "
        "Reply left, down, right or up."
    )

    def setup(self, seed: int, split: str) -> None:
        length = SOLUTION_LENGTHS[seed % len(SOLUTION_LENGTHS)]
        starts: list[State] = []
        while not starts:
            wall_count = self.np_random.integers(FEWEST_WALLS, MOST_WALLS + 1)
            self._target, *walls = (
                INSIDE[index] for index in self.np_random.permutation(len(INSIDE))[: wall_count + 1]
            )
            if split_of(f"{sorted(walls)} {self._target}") == split:
                self._floor = set(INSIDE) - set(walls)
                self._moves_needed = _solve(self._floor, self._target)
                starts = sorted(state for state, needed in self._moves_needed.items() if needed == length)
        self._state = starts[self.np_random.integers(len(starts))]

    def play(self, move: str) -> bool | None:
        self._state = self._after(move)
        needed = self._moves_needed.get(self._state)
        return True if needed == 0 else False if needed is None else None

    def view(self) -> str:
        player, box = self._state
        symbols = dict.fromkeys(CELLS - self._floor, "#") | {self._target: "O", box: "X"}
        return draw_grid(SIZE, symbols | {player: "S" if player == self._target else "P"})

    def expert(self) -> str:
        """The first move of a shortest solution."""
        return min(self.moves, key=lambda move: self._moves_needed.get(self._after(move), inf))

    def _after(self, move: str) -> State:
        player, box = self._state
        player = beside(player, move)
        if player == box:
            box = beside(box, move)
        return (player, box) if {player, box} <= self._floor else self._state


def _solve(floor: set[Cell], target: Cell) -> dict[State, int]:
    """The moves needed from every state that can be solved, found by playing backwards from the solved ones."""
    needed = {(player, target): 0 for player in floor - {target}}
    queue = deque(needed)
    while queue:
        player, box = state = queue.popleft()
        for move in DIRECTIONS:
            behind = beside(player, move, -1)
            if behind not in floor or behind == box:
                continue
            for earlier_box in (box, player) if beside(player, move) == box else (box,):
                if (behind, earlier_box) not in needed:
                    needed[behind, earlier_box] = needed[state] + 1
                    queue.append((behind, earlier_box))
    return needed
