"""A family of subsets, held as the root-to-sink paths of a labelled DAG."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

from polyhedge import Floats
from polyhedge_sets.diagram import kernels
from polyhedge_sets.diagram.kernels import Indices

Integers = NDArray[np.integer[Any]]


@attrs.frozen(eq=False)
class Diagram:
    """Each path from the root to the sink spells one member: the labels on its arcs.

    No two paths spell the same member, no label occurs twice on a path, and every node lies on a
    path. The arcs of node n are `starts[n]` up to `starts[n + 1]`, and lead to later nodes. An arc
    that adds no coordinate has the label `dimension`.
    """

    starts: Indices
    heads: Indices
    labels: Indices
    dimension: int

    @classmethod
    def from_arcs(
        cls, tails: Integers, heads: Integers, labels: Integers, dimension: int
    ) -> "Diagram":
        """From arcs in any order, with tail < head, whose nodes 0, 1, ... all lie on a path."""
        order = np.argsort(tails, kind="stable")
        starts = np.concatenate([[0], np.bincount(tails).cumsum(), [len(tails)]])
        starts, heads, labels = (a.astype(np.uint32) for a in (starts, heads[order], labels[order]))
        return cls(starts, heads, labels, dimension)

    @classmethod
    def trimmed(
        cls, tails: Integers, heads: Integers, labels: Integers, sink: int, dimension: int
    ) -> "Diagram | None":
        """From arcs sorted by tail, less those that lead nowhere. None if no path is left."""
        alive = np.arange(sink + 1) == sink
        kernels.spread(heads[::-1].astype(np.uint32), tails[::-1].astype(np.uint32), alive)
        if not alive[0]:
            return None
        number, kept = alive.cumsum(dtype=np.int32) - 1, alive[heads]
        return cls.from_arcs(number[tails[kept]], number[heads[kept]], labels[kept], dimension)

    @property
    def nodes(self) -> int:
        return len(self.starts) - 1

    @property
    def arcs(self) -> int:
        return len(self.heads)

    @cached_property
    def forks(self) -> int:
        """The most choices that one walk makes."""
        forks = np.zeros(self.nodes, dtype=np.uint32)
        kernels.most_forks(self.starts, self.heads, forks)
        return int(forks[0])

    @cached_property
    def slots(self) -> tuple[Indices, int]:
        """A row of scratch memory for each node, reused once it is passed, and how many rows."""
        slots = np.zeros(self.nodes, dtype=np.uint32)
        return slots, kernels.assign_slots(self.starts, self.heads, slots, np.empty_like(slots))

    def argmin(self, costs: Floats) -> Floats:
        """A cheapest member for each row, at costs of any sign, in O(arcs)."""
        return kernels.cheapest(self.starts, self.heads, self.labels, costs)

    def count(self) -> int:
        """The number of paths, exactly."""
        starts, heads = self.starts.tolist(), self.heads.tolist()
        paths = [1] * self.nodes
        for node in reversed(range(self.nodes - 1)):
            paths[node] = sum(map(paths.__getitem__, heads[starts[node] : starts[node + 1]]))
        return paths[0]

    def members(self) -> Iterator[tuple[int, ...]]:
        """Each member's coordinates, in the order of the arcs."""
        pending: list[tuple[int, tuple[int, ...]]] = [(0, ())]
        while pending:
            node, taken = pending.pop()
            arcs = slice(self.starts[node], self.starts[node + 1])
            if arcs.start == arcs.stop:
                yield taken
            steps = zip(self.heads[arcs].tolist(), self.labels[arcs].tolist(), strict=True)
            for head, label in reversed(list(steps)):
                pending.append((head, taken if label == self.dimension else (*taken, label)))
