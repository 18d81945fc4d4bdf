"""The exact Gibbs law of matchings, by a dynamic programme over subsets of the rows.

The assignment duals are first taken off θ. Then no weight is above 1 and the best matching has
weight 1, so plain floating point is enough at any spread, and nothing is ever subtracted.

The columns are taken in turn, and each is given to a row or, if there are more columns than rows,
left free. The state (k, S) has k columns left free and the rows S covered, so column k + |S| is
next. The table holds, for each state, the total weight of the ways to finish.
"""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from polyhedge import Floats, GibbsLaw
from polyhedge.arrays import Ints, kernel
from polyhedge_sets.matchings.assignment import Bipartite, hungarian

Sizes = NDArray[np.uint8]


class Scaled(NamedTuple):
    """Log weights less the duals: of each edge, and of leaving each column free. All are <= 0."""

    edges: Floats
    free: Floats
    best: Floats
    """θ·v of the best matching, which the duals sum to."""


def dual_scaled(graph: Bipartite, log_weights: Floats) -> Scaled:
    chosen, row_duals, column_duals = hungarian(graph, -log_weights)
    return Scaled(*_less_duals(graph, log_weights, chosen, row_duals, column_duals))


@kernel
def _less_duals(
    graph: Bipartite, log_weights: Floats, chosen: Ints, row_duals: Floats, column_duals: Floats
) -> tuple[Floats, Floats, Floats]:
    edges, best = np.empty(log_weights.shape), np.zeros(len(log_weights))
    for run in range(len(log_weights)):
        for edge in range(log_weights.shape[1]):
            duals = row_duals[run, graph.rows[edge]] + column_duals[run, graph.columns[edge]]
            edges[run, edge] = min(log_weights[run, edge] + duals, 0.0)
        for edge in chosen[run]:
            edges[run, edge] = 0.0
            best[run] += log_weights[run, edge]
    return edges, column_duals, best


@cache
def _subset_sizes(rows: int) -> Sizes:
    return np.bitwise_count(np.arange(1 << rows, dtype=np.uint32))


@kernel
def _fill(graph: Bipartite, sizes: Sizes, weights: Any, free: Any, tables: Any) -> None:
    """Generic in the type of number, so that it also counts in integers."""
    height, everyone = len(graph.row_starts) - 1, len(sizes) - 1
    spare = tables.shape[1] - 1
    for run in range(len(weights)):
        cells = np.zeros((height + spare, height), dtype=weights.dtype)
        for edge in range(weights.shape[1]):
            cells[graph.columns[edge], graph.rows[edge]] += weights[run, edge]
        tables[run, spare, everyone] = 1
        for left in range(spare, -1, -1):
            table = tables[run, left]
            for covered in range(everyone, -1, -1):
                column, total = left + sizes[covered], table[covered]
                if left < spare:
                    total = free[run, column] * tables[run, left + 1, covered]
                open_rows = np.uint64(everyone - covered)
                while open_rows:
                    below = open_rows - np.uint64(1)
                    row, bit = sizes[below & ~open_rows], open_rows & ~below
                    total += cells[np.uint64(column), row] * table[np.uint64(covered) | bit]
                    open_rows &= below
                table[covered] = total


class _Table(NamedTuple):
    """Each array but `sizes` has a leading axis of runs."""

    sizes: Sizes
    weights: Floats
    free: Floats
    finish: Floats


@kernel
def _draw(graph: Bipartite, table: _Table, uniforms: Floats) -> Floats:
    members = np.zeros(table.weights.shape)
    for run in range(len(members)):
        finish, left, covered = table.finish[run], 0, 0
        for column in range(len(graph.column_starts) - 1):
            point, taken = uniforms[run, column] * finish[left, covered], -1
            if left + 1 < len(finish):
                point -= table.free[run, column] * finish[left + 1, covered]
            for slot in range(graph.column_starts[column], graph.column_starts[column + 1]):
                edge = graph.column_edges[slot]
                bit = 1 << graph.rows[edge]
                share = table.weights[run, edge] * finish[left, covered | bit]
                if point >= 0.0 and share > 0.0 and not covered & bit:
                    taken, point = edge, point - share
            if taken < 0:
                left += 1
            else:
                members[run, taken], covered = 1.0, covered | 1 << graph.rows[taken]
    return members


@kernel
def _moments(graph: Bipartite, table: _Table, pairs: bool) -> tuple[Floats, Floats]:
    """Marginals, by pushing weight forward, and second moments if `pairs`.

    For pairs, each state also carries the weight of reaching it through each earlier edge, with
    the edges in order of column.
    """
    runs, edges = table.weights.shape
    spare, subsets = table.finish.shape[1] - 1, len(table.sizes)
    width = edges if pairs else 0
    marginals, moments = np.zeros((runs, edges)), np.empty((runs, width, width))
    reach = np.empty((spare + 1) * subsets)
    carried, both = np.empty((len(reach), width)), np.empty((width, width))
    for run in range(runs):
        finish = table.finish[run].reshape(-1)
        reach[:], carried[:], both[:] = 0.0, 0.0, 0.0
        reach[0] = 1.0 / finish[0]
        for state in range(len(reach) - 1):
            if reach[state] == 0.0 or finish[state] == 0.0:
                continue
            left = state >> (len(graph.row_starts) - 1)
            column = left + table.sizes[state & (subsets - 1)]
            earlier = graph.column_starts[column] if pairs else 0
            if left < spare:
                reach[state + subsets] += table.free[run, column] * reach[state]
                for other in range(earlier):
                    carried[state + subsets, other] += (
                        table.free[run, column] * carried[state, other]
                    )
            for slot in range(graph.column_starts[column], graph.column_starts[column + 1]):
                edge = graph.column_edges[slot]
                after, weight = state | 1 << graph.rows[edge], table.weights[run, edge]
                if after == state:
                    continue
                flow, ahead = weight * reach[state], finish[after]
                reach[after] += flow
                marginals[run, edge] += flow * ahead
                if pairs:
                    for other in range(earlier):
                        passed = weight * carried[state, other]
                        carried[after, other] += passed
                        both[slot, other] += passed * ahead
                    carried[after, slot] += flow
        for slot in range(width):
            edge = graph.column_edges[slot]
            for other in range(slot):
                moments[run, edge, graph.column_edges[other]] = both[slot, other]
                moments[run, graph.column_edges[other], edge] = both[slot, other]
            moments[run, edge, edge] = marginals[run, edge]
    return marginals, moments


def states_of(shape: tuple[int, int]) -> int:
    """The size of one run's table."""
    height, width = shape
    return (width - height + 1) << height


def _finishes(graph: Bipartite, weights: NDArray[Any], free: NDArray[Any]) -> NDArray[Any]:
    height, width = graph.shape
    tables = np.zeros((len(weights), width - height + 1, 1 << height), dtype=weights.dtype)
    _fill(graph, _subset_sizes(height), weights, free, tables)
    return tables


def count_matchings(graph: Bipartite, log_count: float) -> int | None:
    """The low 64 bits come from integers that wrap around, and the rest from `log_count`."""
    if log_count > math.log(2**100):
        return None
    weights, free = (np.ones((1, n), dtype=np.uint64) for n in (len(graph.rows), graph.shape[1]))
    low = int(_finishes(graph, weights, free)[0, 0, 0])
    return low + (round((math.exp(log_count) - low) / 2**64) << 64)


class SubsetLaw(GibbsLaw):
    """With s = (n - m + 1) 2^m states: O(s m) to build and for marginals, O(s m d) for pairs."""

    def __init__(self, graph: Bipartite, log_weights: Floats) -> None:
        scaled = dual_scaled(graph, log_weights)
        weights, free = np.exp(scaled.edges), np.exp(scaled.free)
        self._graph, self._best = graph, scaled.best
        sizes = _subset_sizes(graph.shape[0])
        self._table = _Table(sizes, weights, free, _finishes(graph, weights, free))

    @property
    def uniforms_needed(self) -> int:
        return self._graph.shape[1]

    def draw(self, uniforms: Floats) -> Floats:
        return _draw(self._graph, self._table, np.ascontiguousarray(uniforms))

    def marginals(self) -> Floats:
        return _moments(self._graph, self._table, False)[0]

    def second_moment(self) -> Floats:
        return _moments(self._graph, self._table, True)[1]

    @property
    def log_partition(self) -> Floats:
        return self._best + np.log(self._table.finish[:, 0, 0])
