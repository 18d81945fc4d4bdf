"""The Held-Karp recursion as a diagram, on the states (nodes visited, last node)."""

import numpy as np

from polyhedge_sets.diagram import Diagram
from polyhedge_sets.diagram.travel import arcs_of
from polyhedge_sets.graphs import Graph


def tour_diagram(graph: Graph) -> Diagram | None:
    """The tours from node 0, or None if there is none. It has up to 2^(n-3) arcs for each arc.

    An undirected tour can be driven both ways, and only the way that meets node 1 before node 2
    is kept.
    """
    nodes = len(graph.nodes)
    tails, heads, edges = (array.astype(np.int32) for array in arcs_of(graph))
    starts = np.searchsorted(tails, np.arange(nodes + 1))
    visited, last = np.ones(1, dtype=np.int32), np.zeros(1, dtype=np.int32)
    first, layers = 0, []
    for step in range(1, nodes + 1):
        degrees = starts[last + 1] - starts[last]
        state = np.repeat(np.arange(len(last), dtype=np.int32), degrees)
        arc = np.arange(len(state)) + (starts[last + 1] - degrees.cumsum())[state]
        before, head = visited[state], heads[arc]
        after = before | 1 << head
        allowed = head == 0 if step == nodes else after != before
        if not graph.directed:
            allowed &= after & 0b110 != 0b100
        if not allowed.any():
            return None
        code = (after * nodes + head)[allowed]
        reached = np.zeros(nodes << nodes, dtype=np.bool_)
        reached[code] = True
        number = reached.cumsum(dtype=np.int32) + (first + len(last) - 1)
        layers.append(np.stack([first + state[allowed], number[code], edges[arc[allowed]]]))
        first += len(last)
        visited, last = np.divmod(np.flatnonzero(reached).astype(np.int32), nodes)
    tails, heads, edges = np.concatenate(layers, axis=1)
    return Diagram.trimmed(tails, heads, edges, first, len(graph.tails))
