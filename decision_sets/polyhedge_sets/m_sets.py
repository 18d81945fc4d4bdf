"""Subsets of a fixed size."""

from functools import cached_property, lru_cache
from typing import Annotated

import numpy as np

from polyhedge import ConfigError, Floats, Label, Parameter, component
from polyhedge_sets.diagram import Diagram
from polyhedge_sets.diagram.groups import MOST_COORDINATES, GroupSet

MOST_STATES = 16_000_000


@lru_cache(maxsize=2)
def _lattice(items: int, choose: int) -> Diagram:
    """The states (passed over, taken), row by row; each decides on item passed + taken.

    It is quicker to build than to send to a worker, so it is cached here and not on the set.
    """
    rows, columns = items - choose + 1, choose + 1
    node = np.arange(rows * columns, dtype=np.uint32).reshape(rows, columns)
    exists = np.ones((rows, columns, 2), dtype=np.bool_)
    exists[:, -1, 0] = exists[-1, :, 1] = False
    heads = np.stack([node + 1, node + columns], axis=2)[exists]
    labels = np.full(exists.shape, items, dtype=np.uint32)
    labels[:, :, 0] = np.arange(rows, dtype=np.uint32)[:, None] + node[0]
    starts = np.zeros(node.size + 1, dtype=np.uint32)
    np.cumsum(exists[:, :, 0].astype(np.uint8) + exists[:, :, 1], dtype=np.uint32, out=starts[1:])
    return Diagram(starts, heads, labels[exists], items)


@component
class MSets(GroupSet):
    """Any `choose` of `items` items, labelled 0, 1, ...

    The oracle costs O(d), and a tie goes to the lower label. The Gibbs law is the recursion for
    elementary symmetric polynomials, at O(m (d - m)) a run.
    """

    items: Annotated[int, Parameter("d, the number of items.", minimum=1, maximum=MOST_COORDINATES)]
    choose: Annotated[int, Parameter("m, how many a member holds.", minimum=1)]

    examples = ({"items": 5, "choose": 2},)

    def validate(self) -> None:
        if self.choose > self.items:
            cause = f"must be at most the {self.items:,} items, not {self.choose:,}"
            raise ConfigError([("choose", cause)])

    @cached_property
    def labels(self) -> tuple[Label, ...]:
        return tuple(range(self.items))

    @property
    def sizes(self) -> tuple[int, ...]:
        return (self.items,)

    @property
    def quota(self) -> int:
        return self.choose

    @property
    def diagram(self) -> Diagram:
        return _lattice(self.items, self.choose)

    def why_no_law(self) -> str | None:
        states = (self.choose + 1) * (self.items - self.choose + 1)
        if states > MOST_STATES:
            return f"its exact law needs {states:,} states, past the limit of {MOST_STATES:,}"
        return None

    def argmin(self, costs: Floats) -> Floats:
        last = np.partition(costs, self.choose - 1, axis=1)[:, self.choose - 1, None]
        members = costs <= last
        if np.count_nonzero(members) != self.choose * len(costs):
            below, tied = costs < last, costs == last
            room = self.choose - below.sum(axis=1, keepdims=True)
            members = below | (tied & (tied.cumsum(axis=1) <= room))
        return members.astype(np.float64)
