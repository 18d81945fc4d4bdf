"""Small multigraphs, and their routes and tours found by plain search."""

import numpy as np
from hypothesis import strategies as st
from scipy.optimize import linprog

from polyhedge_sets.graphs import Graph


def multigraph(edges, directed, nodes=None):
    """A graph whose coordinates are `edges`, in that order, on the nodes 0, 1, ..."""
    tails, heads = np.array(edges, dtype=np.int64).T.copy()
    return Graph(tuple(range(nodes or np.max(edges) + 1)), tails, heads, directed)


@st.composite
def multigraphs(draw, most_nodes=8, most_edges=20):
    """With loops, parallel edges and stray nodes; 0, 1, ..., n - 1, 0 is always a tour."""
    nodes = draw(st.integers(3, most_nodes))
    node = st.integers(0, nodes - 1)
    extra = draw(st.lists(st.tuples(node, node), min_size=nodes // 2, max_size=most_edges - nodes))
    edges = draw(st.permutations([(i, (i + 1) % nodes) for i in range(nodes)] + extra))
    return multigraph(edges, draw(st.booleans()), nodes)


def _trails(graph, node, goal, visited, taken):
    for edge, ends in enumerate(zip(graph.tails.tolist(), graph.heads.tolist(), strict=True)):
        for tail, head in [ends] if graph.directed else {ends, ends[::-1]}:
            if tail == node and head == goal:
                yield frozenset([*taken, edge])
            elif tail == node and head not in visited:
                yield from _trails(graph, head, goal, {*visited, head}, [*taken, edge])


def as_matrix(subsets, dimension):
    return np.array([[float(i in subset) for i in range(dimension)] for subset in subsets])


def as_set(matrix):
    return {frozenset(np.flatnonzero(row).tolist()) for row in matrix}


def simple_paths(graph, source, target):
    return as_matrix(_trails(graph, source, target, {source}, []), len(graph.tails))


def tours(graph):
    cycles = dict.fromkeys(_trails(graph, 0, 0, {0}, []))
    return as_matrix([c for c in cycles if len(c) == len(graph.nodes)], len(graph.tails))


def stops(labels, start):
    """The nodes met along edge labels (u, v, ...), each of which must touch the last stop."""
    met = [start]
    for one, other, *_ in labels:
        assert met[-1] in (one, other)
        met.append(other if met[-1] == one else one)
    return met


def assert_same_members(decision_set, members):
    """The list, the count and the sizes are those of `members`."""
    assert as_set(decision_set.member_matrix) == as_set(members)
    assert decision_set.count == len(decision_set.member_matrix) == len(members)
    np.testing.assert_allclose(decision_set.log_count, np.log(len(members)), atol=1e-12)
    sizes = members.sum(axis=1)
    assert (decision_set.min_size, decision_set.max_size) == (sizes.min(), sizes.max())
    assert decision_set.rank == np.linalg.matrix_rank(members)


def assert_facets_hold(decision_set, members):
    """Minimising over the facets gives the optimum over `members`, in random directions."""
    facets = decision_set.facets
    assert facets.basis.shape[1] == np.linalg.matrix_rank(members - members[0])
    for costs in np.random.default_rng(0).normal(size=(4, members.shape[1])):
        least = costs @ facets.origin
        if len(members) > 1:
            inequalities = facets.normals, facets.slacks
            least += linprog(costs @ facets.basis, *inequalities, bounds=(None, None)).fun
        np.testing.assert_allclose(least, (members @ costs).min(), atol=1e-7)
