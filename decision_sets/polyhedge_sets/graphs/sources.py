"""The forms a `graph` parameter can take."""

from typing import Any

import numpy as np

from polyhedge.config.context import Context
from polyhedge_sets.graphs.graph import Graph


def graph_from_config(value: Any, context: Context) -> Graph:
    import networkx as nx

    if isinstance(value, dict):  # {"edges": [[u, v], ...], "directed": false}
        kind = nx.MultiDiGraph if value.get("directed") else nx.MultiGraph
        value = kind([tuple(edge) for edge in value["edges"]])
    index = {node: number for number, node in enumerate(value)}
    edges = list(value.edges(data=True))
    tails, heads = (np.array([index[e[end]] for e in edges], dtype=np.int64) for end in (0, 1))
    names = {name for edge in edges for name in edge[2]}
    attributes = {name: [edge[2].get(name) for edge in edges] for name in names}
    return Graph(tuple(index), tails, heads, value.is_directed(), None, attributes)
