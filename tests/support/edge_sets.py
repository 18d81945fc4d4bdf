"""Trees, stars, cuts and matchings of a small graph, found by trying every subset."""

import itertools

import networkx as nx
import numpy as np
import pytest
from hypothesis import strategies as st

import polyhedge
from polyhedge_sets.graphs import Graph
from tests.support.brute_force import assert_law_matches, exact_weights


def graph_of(nodes, edges, directed=False):
    tails, heads = np.array(edges, dtype=np.int64).reshape(-1, 2).T.copy()
    return Graph(tuple(range(nodes)), tails, heads, directed)


def complete_edges(nodes):
    return list(itertools.combinations(range(nodes), 2))


def multigraphs(fewest_nodes=1, most_nodes=6, most_edges=10):
    """(nodes, edges), with loops, parallel edges and isolated nodes."""

    def with_edges(nodes):
        node = st.integers(0, nodes - 1)
        return st.tuples(st.just(nodes), st.lists(st.tuples(node, node), max_size=most_edges))

    return st.integers(fewest_nodes, most_nodes).flatmap(with_edges)


def _matrix(subsets, edges):
    subsets = sorted(set(map(tuple, subsets)))
    matrix = np.zeros((len(subsets), len(edges)))
    for row, subset in zip(matrix, subsets, strict=True):
        row[list(subset)] = 1
    return matrix


def all_trees(nodes, edges):
    def acyclic(subset):
        parts = nx.utils.UnionFind()
        for u, v in (edges[e] for e in subset):
            if parts[u] == parts[v]:
                return False
            parts.union(u, v)
        return True

    return _matrix(filter(acyclic, itertools.combinations(range(len(edges)), nodes - 1)), edges)


def _cuts(sides, edges):
    cuts = ([e for e, (u, v) in enumerate(edges) if (u in side) != (v in side)] for side in sides)
    return _matrix(cuts, edges)


def all_stars(nodes, edges):
    return _cuts(([node] for node in range(nodes)), edges)


def all_cuts(nodes, edges):
    return _cuts(itertools.combinations(range(nodes), nodes // 2), edges)


def all_matchings(rows, edges):
    """Of (row, column) edges."""
    choices = itertools.product(
        *([e for e, x in enumerate(edges) if x[0] == r] for r in range(rows))
    )
    return _matrix((c for c in choices if len({edges[e][1] for e in c}) == rows), edges)


def hard_block(rng, size, spread, family):
    """Matching weights lowered below the diagonal, or on a block that no matching can avoid."""
    rows, columns = np.indices((size, size))
    lowered = {
        "triangular": rows > columns,
        "hall": (rows <= size // 2) & (columns >= size // 2),
    }[family]
    return exact_weights(rng.normal(size=(size, size)) - spread * lowered).ravel()


def assert_is_the_set(decision_set, members, log_weights):
    """Everything the set says of itself agrees with the list `members`."""
    listed = sorted(map(tuple, decision_set.member_matrix))
    assert listed == sorted(map(tuple, members))
    assert decision_set.count == len(members)
    assert decision_set.log_count == pytest.approx(np.log(len(members)), abs=1e-12)
    assert decision_set.rank == (np.linalg.matrix_rank(members) if members.size else 0)
    if members.any():
        basis = decision_set.span.basis
        assert basis.shape[1] == decision_set.rank
        np.testing.assert_allclose(members @ basis @ basis.T, members, atol=1e-9)
    sizes = members.sum(axis=1)
    assert (decision_set.min_size, decision_set.max_size) == (sizes.min(), sizes.max())
    assert_law_matches(decision_set, members, log_weights, draws=500)


def assert_cheapest(decision_set, members, costs):
    for chosen, row in zip(decision_set.minimize(costs), costs, strict=True):
        assert (members == chosen).all(axis=1).any()
        assert chosen @ row == pytest.approx((members @ row).min(), rel=1e-11, abs=0)


def refusal(kind, **parameters):
    with pytest.raises(polyhedge.PolyhedgeError) as caught:
        polyhedge.decision_set(kind, **parameters)
    return str(caught.value)
