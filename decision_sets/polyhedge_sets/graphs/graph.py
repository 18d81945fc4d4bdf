"""An immutable multigraph whose edges are numbered once and for all."""

import math
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar

import attrs
import numpy as np

from polyhedge import Floats, InputError, Label, UnsupportedError
from polyhedge.arrays import Ints
from polyhedge.config.context import Context
from polyhedge.errors import listing, suggestion
from polyhedge.files.numbers import NO_VALUE, doubt, find_mark, plain_number
from polyhedge.labels import label_text

MOST_EDGES = 2_000_000


def check_edges(count: int) -> None:
    if count > MOST_EDGES:
        raise UnsupportedError(f"the graph has {count:,} edges, past the limit of {MOST_EDGES:,}")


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
    keys: tuple[Label, ...] | None = None
    """What tells parallel edges apart, in a multigraph that came with its own keys."""
    direction_known: bool = True
    """False for a list of edges that does not say whether it is directed; it is then undirected."""

    @classmethod
    def complete(cls, nodes: int, directed: bool = False) -> "Graph":
        """On the nodes 0, 1, ..., with the edges in lexicographic order."""
        check_edges(nodes * (nodes - 1) // (1 if directed else 2))
        joined = ~np.eye(nodes, dtype=bool) if directed else ~np.tri(nodes, dtype=bool)
        tails, heads = (ends.astype(np.int64) for ends in joined.nonzero())
        return cls(tuple(range(nodes)), tails, heads, directed)

    @classmethod
    def from_config(cls, value: Any, context: Context) -> "Graph":
        if isinstance(value, Mapping) and set(value) == {"stored"}:
            return _restored(value["stored"])
        from polyhedge_sets.graphs.sources import graph_from_config

        return graph_from_config(value, context)

    def to_config(self) -> dict[str, Any]:
        """The whole graph inline, in its present edge order. Learner files hold this form."""
        fields = attrs.asdict(self, recurse=False).items()
        return {"stored": {k: v.tolist() if isinstance(v, np.ndarray) else v for k, v in fields}}

    def require_direction(self) -> None:
        """For sets whose members depend on whether edges are one-way."""
        if not self.direction_known:
            raise InputError(
                "the graph does not say whether its edges are one-way; write "
                'graph = { file = "...", directed = true }, or false (likewise beside `edges`)'
            )

    @cached_property
    def labels(self) -> tuple[Label, ...]:
        """The ids; else (u, v), or (u, v, key) throughout in a multigraph."""
        if self.ids is not None:
            return self.ids
        ends = ([self.nodes[end] for end in side.tolist()] for side in (self.tails, self.heads))
        keys = self.keys or self._repeats()
        return tuple(zip(*ends, *([keys] if keys else []), strict=True))

    def _repeats(self) -> list[int] | None:
        """For each edge, how many earlier ones are parallel to it; None if that is always 0."""
        ends = np.array([self.tails, self.heads])
        first, second = ends if self.directed else np.sort(ends, axis=0)
        pairs = first * len(self.nodes) + second
        order = np.argsort(pairs, kind="stable")
        repeats = np.empty_like(order)
        repeats[order] = np.arange(len(order)) - np.searchsorted(pairs[order], pairs[order])
        return repeats.tolist() if repeats.any() else None

    @cached_property
    def _node_indices(self) -> dict[str, int]:
        names = self.node_attributes.get("label", ())
        counts = Counter(map(str, names))
        unique = [(n, i) for i, n in enumerate(names) if isinstance(n, str) and counts[n] == 1]
        named = [*unique, *((label_text(node), index) for index, node in enumerate(self.nodes))]
        return dict(named)

    def node_index(self, node: object) -> int:
        """The number of a node, given by name or by a `label` attribute that no other has.

        4364 and "4364" are the same node.
        """
        text = label_text(node)
        for spelling in (text, unicodedata.normalize("NFC", text)):
            if spelling in self._node_indices:
                return self._node_indices[spelling]
        raise InputError(f"unknown node {text!r}; {suggestion(text, self._node_indices, 8)}")

    def numbers(self, name: str) -> Floats:
        """An edge attribute as finite numbers."""
        column = self.edge_attributes[attribute_name(name, self.edge_attributes, "edge")]
        mark, doubtful = find_mark(value for value in column if isinstance(value, str))
        numbers = np.empty(len(column))
        for edge, value in enumerate(column):
            number = plain_number(value, mark or ".") if isinstance(value, str) else value
            numbers[edge] = float(number) if isinstance(number, int | float | str) else math.nan
            if value is None or value in NO_VALUE:
                fault = "has no value"
            elif doubtful is not None and value == doubtful:
                fault = doubt(doubtful)
            elif not math.isfinite(numbers[edge]):
                fault = f"{str(value)[:80]!r} is not a finite number"
            else:
                continue
            raise InputError(f"edge {label_text(self.labels[edge])}, attribute {name!r}: {fault}")
        return numbers


def attribute_name(name: str, attributes: Mapping[str, Any], owner: str) -> str:
    """The attribute that `name` means, in any letter case."""
    fits = [name] if name in attributes else [n for n in attributes if n.lower() == name.lower()]
    if len(fits) != 1:
        known = listing(attributes, 40) or "none"
        raise InputError(f"unknown {owner} attribute {name!r}; the graph has {known}")
    return fits[0]


def _label(value: Any) -> Any:
    return tuple(map(_label, value)) if isinstance(value, list | tuple) else value


def _restored(stored: Any) -> Graph:
    """The inverse of `Graph.to_config`."""
    try:
        fields = dict(stored)
        for name in ("nodes", "ids", "keys"):
            fields[name] = _label(fields.get(name))
        for name in ("tails", "heads"):
            fields[name] = np.array(fields[name], dtype=np.int64)
        for name in ("edge_attributes", "node_attributes"):
            fields[name] = {key: tuple(column) for key, column in fields[name].items()}
        if fields.get("positions") is not None:
            fields["positions"] = np.array(fields["positions"], dtype=np.float64).reshape(-1, 2)
        graph = Graph(**fields)
        ends = np.array([graph.tails, graph.heads])
        per_edge = [graph.ids, graph.keys, *graph.edge_attributes.values()]
        if ((ends < 0) | (ends >= len(graph.nodes))).any() or any(
            column is not None and len(column) != len(graph.tails) for column in per_edge
        ):
            raise ValueError("its parts do not agree")
    except (TypeError, ValueError, KeyError, AttributeError, OverflowError) as error:
        raise InputError(f"the stored graph is damaged: {error}") from None
    return graph
