"""A batch of token sequences as a tree, in which a shared prefix is stored and computed once."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Branch:
    """A path of nodes from a root, of which the last `new` have not been computed yet."""

    path: np.ndarray
    new: int


class Trie:
    """Nodes are numbered as they are added, so the nodes of one forward pass are a range."""

    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.depths: list[int] = []
        self.computed = 0
        self._children: dict[tuple[int, int], int] = {}
        self._branches: list[Branch] = []

    def __len__(self) -> int:
        return len(self.tokens)

    def extend(self, path: list[int], ids: list[int], recompute: int | None = None) -> None:
        """Grow `path`, the nodes of a prefix of `ids`, to cover all of them.

        From the depth `recompute` on, its nodes are of the next forward pass, even if equal ones are older.
        """
        size = len(self)
        for depth in range(len(path), len(ids)):
            edge = (path[-1] if path else -1, ids[depth])
            node = self._children.get(edge)
            if node is None or (depth == recompute and node < self.computed):
                node = self._children[edge] = len(self.tokens)
                self.tokens.append(ids[depth])
                self.depths.append(depth)
            path.append(node)
        if len(self) > size:
            self._branches.append(Branch(np.array(path), len(self) - size))

    def take_branches(self) -> list[Branch]:
        """All that was added since the last call, in node order. The caller computes it."""
        branches, self._branches, self.computed = self._branches, [], len(self)
        return branches
