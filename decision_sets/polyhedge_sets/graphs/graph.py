"""An immutable multigraph whose edges are numbered once and for all."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar

import attrs
import numpy as np

from polyhedge import Floats, InputError, Label
from polyhedge.arrays import Ints
from polyhedge.config.context import Context
from polyhedge.errors import listing, suggestion
from polyhedge.labels import label_text


@attrs.frozen(eq=False)
class Graph:
    """Edge i runs from node `tails[i]` to node `heads[i]`. Parallel edges and loops are kept."""

    config_phrase: ClassVar[str] = "a networkx graph, a file name or a table"

    nodes: tuple[Label, ...]
    tails: Ints
    heads: Ints
    directed: bool
    ids: tuple[str, ...] | None = None
    """The user's own names of the edges."""
    edge_attributes: Mapping[str, Sequence[Any]] = attrs.field(factory=dict)
    """Per name, a JSON value for each edge; None where it has none."""
    node_attributes: Mapping[str, Sequence[Any]] = attrs.field(factory=dict)
    positions: Floats | None = None
    """(nodes, 2), for drawing."""

    @classmethod
    def complete(cls, nodes: int, directed: bool = False) -> "Graph":
        """On the nodes 0, 1, ..., with the edges in lexicographic order."""
        pairs = (itertools.permutations if directed else itertools.combinations)(range(nodes), 2)
        tails, heads = np.array(list(pairs), dtype=np.int64).reshape(-1, 2).T.copy()
        return cls(tuple(range(nodes)), tails, heads, directed)

    @classmethod
    def from_config(cls, value: Any, context: Context) -> "Graph":
        from polyhedge_sets.graphs.sources import graph_from_config

        return graph_from_config(value, context)

    def to_config(self) -> dict[str, Any]:
        """The whole graph inline, in its present edge order."""
        return {"stored": attrs.asdict(self, recurse=False)}

    @cached_property
    def labels(self) -> tuple[Label, ...]:
        """The ids; else (u, v), or (u, v, key) throughout if any edges are parallel."""
        if self.ids is not None:
            return self.ids
        seen: Counter[tuple[int, ...]] = Counter()
        keyed = []
        for ends in zip(self.tails.tolist(), self.heads.tolist(), strict=True):
            pair = ends if self.directed else tuple(sorted(ends))
            keyed.append((self.nodes[ends[0]], self.nodes[ends[1]], seen[pair]))
            seen[pair] += 1
        return tuple(keyed if len(seen) < len(keyed) else (edge[:2] for edge in keyed))

    @cached_property
    def _node_indices(self) -> dict[str, int]:
        return {label_text(node): index for index, node in enumerate(self.nodes)}

    def node_index(self, node: object) -> int:
        """The number of a node; 4364 and "4364" are the same one."""
        text = label_text(node)
        if text not in self._node_indices:
            raise InputError(f"unknown node {text!r}; {suggestion(text, self._node_indices, 8)}")
        return self._node_indices[text]

    def numbers(self, name: str) -> Floats:
        """An edge attribute as finite numbers."""
        if name not in self.edge_attributes:
            known = listing(self.edge_attributes, 40) or "none"
            raise InputError(f"unknown edge attribute {name!r}; the graph has {known}")
        return np.array(self.edge_attributes[name], dtype=np.float64)
