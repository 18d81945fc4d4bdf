"""Listing a set's members with nothing but its oracle."""

from collections.abc import Callable, Iterator

import numpy as np

from polyhedge import Floats

_BLOCK_CELLS = 200_000


def members_by_branching(
    argmin: Callable[[Floats], Floats], dimension: int, size: int
) -> Iterator[list[int]]:
    """Each member once, for a set whose members all have `size` ones (Lawler's partition).

    A cell of the partition is a cost vector: -1 forces a coordinate in, +1 forces it out. Every
    other member of a cell differs from the one found at a first free 1, and also at a first free
    0. Branching on the rarer digit takes at most min(size, d - size) oracle calls a member.
    """
    digit = int(2 * size <= dimension)
    agree = 1 - 2 * digit
    block = max(1, _BLOCK_CELLS // max(1, dimension))
    waiting = [np.zeros((1, dimension), dtype=np.int8)]
    while waiting:
        cells = waiting.pop()
        members = argmin(cells.astype(np.float64))
        kept = ((cells == 0) | (cells == 1 - 2 * members)).all(axis=1)
        cells, members = cells[kept], members[kept]
        yield from members.nonzero()[1].reshape(len(members), size).tolist()
        free = (cells == 0) & (members == digit)
        parents, places = free.nonzero()
        for start in range(0, len(parents), block):
            parent, place = parents[start : start + block], places[start : start + block]
            children = cells[parent]
            children[free[parent] & (np.arange(dimension) < place[:, None])] = agree
            children[np.arange(len(place)), place] = -agree
            waiting.append(children)
