"""The best spanning tree, and the Gibbs law written in the basis of that tree's edges.

The Laplacian is singular in floating point once weights differ by 40 nats. Instead, take the tree
T of greatest θ, and give each edge e a column a_e with the entry ±exp((θ_e - θ_t)/2) for every
edge t on the path in T between its ends. No entry exceeds 1 and T's own columns form an identity,
so G = A Aᵀ has a condition number of at most n d whatever θ is. Then Z = exp(θ·T) det G, and a
tree is a determinantal process with the kernel Y = Aᵀ G⁻¹ A.

Row t of A belongs to the edge above node t + 1; node 0 is the root. A is stored by columns:
a_e has the `values` at the `rows` from `starts[e]` to `starts[e + 1]`.
"""

import math
from typing import NamedTuple

import numpy as np

from polyhedge import Floats, GibbsLaw
from polyhedge.arrays import Ints, kernel


class Adjacency(NamedTuple):
    """From `starts[v]` to `starts[v + 1]`, node v's `edges` and the `neighbours` they lead to."""

    tails: Ints
    heads: Ints
    starts: Ints
    edges: Ints
    neighbours: Ints


@kernel
def cheapest_trees(graph: Adjacency, costs: Floats) -> Ints:
    """Prim's method, O(d log n): each node's edge, parent and depth, (runs, 3, n).

    Costs are only compared, so their scale does not matter.
    """
    nodes = len(graph.starts) - 1
    trees = np.zeros((len(costs), 3, nodes), dtype=np.int64)
    keys = np.empty(nodes)
    nearest = np.empty(2 * nodes, dtype=np.int64)  # a tournament, won by the least key
    for run in range(len(costs)):
        above, parent, depth = trees[run, 0], trees[run, 1], trees[run, 2]
        for node in range(nodes):
            keys[node], nearest[node], nearest[nodes + node] = np.inf, 0, node
        node = 0
        for _ in range(nodes - 1):
            for slot in range(graph.starts[node], graph.starts[node + 1]):
                other, cost = graph.neighbours[slot], costs[run, graph.edges[slot]]
                if cost < keys[other] and other != 0 and depth[other] == 0:
                    keys[other], above[other], parent[other] = cost, graph.edges[slot], node
                    match = (nodes + other) >> 1
                    while match and cost <= keys[nearest[match]]:
                        nearest[match] = other
                        match >>= 1
            node = nearest[1]
            keys[node], depth[node] = np.inf, depth[parent[node]] + 1
            match = (nodes + node) >> 1
            while match:
                left, right = nearest[2 * match], nearest[2 * match + 1]
                nearest[match] = left if keys[left] <= keys[right] else right
                match >>= 1
    return trees


@kernel
def _invert(matrix: Floats) -> float:
    """Gauss-Jordan elimination of a positive definite matrix, in place. Returns ln det."""
    size, log_determinant = len(matrix), 0.0
    scaled = np.empty(size)
    for step in range(size):
        pivot = matrix[step, step]
        log_determinant += math.log(pivot)
        matrix[step, step] = 1.0
        for column in range(size):
            scaled[column] = matrix[step, column] / pivot
        for row in range(size):
            factor = matrix[row, step]
            if factor != 0.0:
                matrix[row, step] = 0.0
                for column in range(size):
                    matrix[row, column] -= factor * scaled[column]
        for column in range(size):
            matrix[step, column] = scaled[column]
    return log_determinant


class _Basis(NamedTuple):
    """Each array has a leading axis of runs."""

    starts: Ints
    rows: Ints
    values: Floats
    inverse: Floats
    marginals: Floats
    log_partition: Floats


@kernel
def _fill(graph: Adjacency, log_weights: Floats, trees: Ints, basis: _Basis) -> None:
    for run in range(len(log_weights)):
        theta, above, parent, depth = log_weights[run], trees[run, 0], trees[run, 1], trees[run, 2]
        starts, rows, values = basis.starts[run], basis.rows[run], basis.values[run]
        gram, end = basis.inverse[run], 0
        for edge in range(len(theta)):
            deep, shallow, sign = graph.tails[edge], graph.heads[edge], 1.0
            while deep != shallow:
                if depth[deep] < depth[shallow]:
                    deep, shallow, sign = shallow, deep, -sign
                gap = theta[edge] - theta[above[deep]]
                if gap > -700.0:
                    rows[end], values[end] = deep - 1, sign * math.exp(0.5 * gap)
                    end += 1
                deep = parent[deep]
            starts[edge + 1] = end
            for i in range(starts[edge], end):
                for j in range(starts[edge], end):
                    gram[rows[i], rows[j]] += values[i] * values[j]
        basis.log_partition[run] = _invert(gram)
        for node in range(1, len(above)):
            basis.log_partition[run] += theta[above[node]]
        for edge in range(len(theta)):
            total = 0.0
            for i in range(starts[edge], starts[edge + 1]):
                for j in range(starts[edge], starts[edge + 1]):
                    total += values[i] * values[j] * gram[rows[i], rows[j]]
            basis.marginals[run, edge] = min(total, 1.0)


@kernel
def _second_moments(basis: _Basis) -> Floats:
    """P(e, f) = p_e p_f - Y_ef²."""
    runs, edges = basis.marginals.shape
    size = basis.inverse.shape[1]
    moments = np.empty((runs, edges, edges))
    solved, column, line = np.empty((size, edges)), np.empty(size), np.empty(edges)
    for run in range(runs):
        starts, rows, values = basis.starts[run], basis.rows[run], basis.values[run]
        inverse, chances, moment = basis.inverse[run], basis.marginals[run], moments[run]
        for edge in range(edges):
            column[:] = 0.0
            line[:] = 0.0
            for i in range(starts[edge], starts[edge + 1]):
                row, value = rows[i], values[i]
                for t in range(size):
                    column[t] += value * inverse[row, t]
                for other in range(edge):
                    line[other] += value * solved[row, other]
            for t in range(size):
                solved[t, edge] = column[t]
            for other in range(edge):
                both = max(chances[edge] * chances[other] - line[other] * line[other], 0.0)
                moment[edge, other], moment[other, edge] = both, both
            moment[edge, edge] = chances[edge]
    return moments


@kernel
def _draw(graph: Adjacency, basis: _Basis, uniforms: Floats) -> Floats:
    """Take edges one by one, each in proportion to its chance given those already taken."""
    runs, edges = basis.marginals.shape
    size = basis.inverse.shape[1]
    members = np.zeros((runs, edges))
    residual, direction = np.empty(edges), np.empty(size)
    directions = np.empty((size, size))
    part = np.empty(size + 1, dtype=np.int64)
    for run in range(runs):
        starts, rows, values = basis.starts[run], basis.rows[run], basis.values[run]
        total = 0.0
        for edge in range(edges):
            residual[edge] = basis.marginals[run, edge]
            total += residual[edge]
        for node in range(size + 1):
            part[node] = node
        for step in range(size):
            point, taken = uniforms[run, step] * total, 0
            for edge in range(edges):
                if residual[edge] > 0.0:
                    taken, point = edge, point - residual[edge]
                    if point < 0.0:
                        break
            members[run, taken] = 1.0
            kept, merged = part[graph.tails[taken]], part[graph.heads[taken]]
            for node in range(size + 1):
                part[node] = kept if part[node] == merged else part[node]
            direction[:] = 0.0
            for i in range(starts[taken], starts[taken + 1]):
                row, value = rows[i], values[i]
                for t in range(size):
                    direction[t] += value * basis.inverse[run, row, t]
            for earlier in range(step):
                overlap = 0.0
                for i in range(starts[taken], starts[taken + 1]):
                    overlap += values[i] * directions[earlier, rows[i]]
                if overlap != 0.0:
                    for t in range(size):
                        direction[t] -= overlap * directions[earlier, t]
            scale, total = 1.0 / math.sqrt(residual[taken]), 0.0
            for t in range(size):
                directions[step, t] = scale * direction[t]
            for edge in range(edges):
                # Rounding must not leave an edge that would close a cycle any chance.
                if part[graph.tails[edge]] == part[graph.heads[edge]]:
                    residual[edge] = 0.0
                elif residual[edge] > 0.0:
                    overlap = 0.0
                    for i in range(starts[edge], starts[edge + 1]):
                        overlap += values[i] * directions[step, rows[i]]
                    residual[edge] = max(residual[edge] - overlap * overlap, 0.0)
                    total += residual[edge]
    return members


class BasisLaw(GibbsLaw):
    """With paths of L edges in T: O(n³ + d L²) to build, O(n³ + n d L) a draw, O(d² L) for pairs."""

    def __init__(self, graph: Adjacency, log_weights: Floats) -> None:
        runs, edges = log_weights.shape
        self._graph, self._size = graph, len(graph.starts) - 2
        self._basis = _Basis(
            np.zeros((runs, edges + 1), dtype=np.int64),
            np.empty((runs, edges * self._size), dtype=np.int64),
            np.empty((runs, edges * self._size)),
            np.zeros((runs, self._size, self._size)),
            np.empty((runs, edges)),
            np.empty(runs),
        )
        _fill(graph, log_weights, cheapest_trees(graph, -log_weights), self._basis)

    @property
    def uniforms_needed(self) -> int:
        return max(1, self._size)

    def draw(self, uniforms: Floats) -> Floats:
        return _draw(self._graph, self._basis, np.ascontiguousarray(uniforms))

    def marginals(self) -> Floats:
        return self._basis.marginals.copy()

    def second_moment(self) -> Floats:
        return _second_moments(self._basis)

    @property
    def log_partition(self) -> Floats:
        return self._basis.log_partition
