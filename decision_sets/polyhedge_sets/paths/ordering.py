"""An order of a graph's nodes that keeps the frontier narrow.

The frontier is the placed nodes that still have an unplaced neighbour. The size of a diagram of
simple paths is exponential in it, so the order matters more than anything else.
"""

import heapq
import math
from collections import Counter
from collections.abc import Mapping, Sequence

MOST_FRONTIER = 60
_MOST_STARTS = 200
_MOST_STEPS = 100_000

Neighbours = Mapping[int, Sequence[int]]


def _greedy(neighbours: Neighbours, start: int, to_beat: float) -> tuple[float, list[int]] | None:
    """Always place the neighbour that widens the frontier least, then the best connected one.

    Gives the order and its cost Σ 3^frontier, or None once that reaches `to_beat`.
    """
    unplaced = {node: len(around) for node, around in neighbours.items()}
    releases: Counter[int] = Counter()
    placed: dict[int, None] = {}
    heap, frontier, cost = [(0, 0, 0, start)], 0, 0.0
    while heap:
        node = heapq.heappop(heap)[-1]
        if node in placed:
            continue
        placed[node] = None
        frontier += (unplaced[node] > 0) - releases[node]
        cost += 3.0**frontier
        if cost >= to_beat or frontier > MOST_FRONTIER:
            return None
        for other in neighbours[node]:
            unplaced[other] -= 1
        changed = [other for other in neighbours[node] if other not in placed]
        for other in (node, *neighbours[node]):
            if other in placed and unplaced[other] == 1:
                changed.append(next(last for last in neighbours[other] if last not in placed))
                releases[changed[-1]] += 1
        for other in changed:
            growth = (unplaced[other] > 0) - releases[other]
            ties = unplaced[other] - len(neighbours[other]), len(placed)
            heapq.heappush(heap, (growth, *ties, other))
    return cost, list(placed)


def narrow_order(neighbours: Neighbours, first: int) -> list[int] | None:
    """The best greedy order of a connected graph from several starts; None if all are too wide."""
    nodes = sorted(neighbours)
    tries = min(_MOST_STARTS, 1 + _MOST_STEPS // sum(map(len, neighbours.values())))
    least, best = math.inf, None
    for start in (first, *nodes[:: math.ceil(len(nodes) / tries)]):
        if found := _greedy(neighbours, start, least):
            least, best = found
    return best
