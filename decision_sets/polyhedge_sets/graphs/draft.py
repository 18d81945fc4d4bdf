"""What every graph reader produces, and how that becomes a `Graph`."""

import math
import numbers
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from polyhedge import InputError, Label
from polyhedge.files.numbers import NO_VALUE, Mark, find_mark, plain_number
from polyhedge.labels import label_text
from polyhedge_sets.graphs.graph import Graph, attribute_name, check_edges
from polyhedge_sets.graphs.positions import node_positions

Columns = dict[str, Sequence[Any]]

_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,17}")


def columns_of(records: Sequence[Mapping[Any, Any]]) -> Columns:
    """From a table of attributes for each node or edge to a column for each attribute."""
    names = dict.fromkeys(name for record in records for name in record)
    return {str(name): [record.get(name) for record in records] for name in names}


def whole_numbers(texts: Sequence[str]) -> Sequence[Label]:
    """The names in a file as integers, if they all are. `007` is none."""
    return [int(text) for text in texts] if all(map(_WHOLE.fullmatch, texts)) else texts


@attrs.define(eq=False)
class Draft:
    """A graph as its source gives it, with its edges between node names."""

    nodes: Sequence[Any]
    """Those that the source lists; the ends of edges are added to them."""
    tails: Sequence[Any]
    heads: Sequence[Any]
    directed: bool | None
    place: Callable[[int], str]
    """Where an edge is in the source."""
    edge_attributes: Columns = attrs.field(factory=dict)
    node_attributes: Columns = attrs.field(factory=dict)
    keys: Sequence[Any] | None = None
    marks: Mapping[str, Mark | None] = attrs.field(factory=dict)
    """The decimal marks that the source gives for edge attributes; None for one in doubt."""

    def name_nodes_by(self, attribute: str) -> None:
        column = self.node_attributes[attribute_name(attribute, self.node_attributes, "node")]
        texts = _identifiers(column, attribute, lambda node: f"node {label_text(self.nodes[node])}")
        renamed = dict(zip(self.nodes, whole_numbers(texts), strict=True))
        self.nodes = list(renamed.values())
        self.tails, self.heads = ([renamed[n] for n in ends] for ends in (self.tails, self.heads))

    def graph(self, edge_id: str | None = None, positions: Sequence[str] | None = None) -> Graph:
        """Nodes are numbered as they first appear, and edges keep their order and orientation."""
        check_edges(len(self.tails))
        nodes, tails, heads = self._numbered()
        ids = None
        if edge_id is not None:
            name = attribute_name(edge_id, self.edge_attributes, "edge")
            ids = _identifiers(self.edge_attributes[name], name, self.place)
        graph = Graph(
            nodes,
            tails,
            heads,
            bool(self.directed),
            ids,
            {n: _typed(c, self.marks.get(n, _mark(c))) for n, c in self.edge_attributes.items()},
            {name: _typed(column, _mark(column)) for name, column in self.node_attributes.items()},
            keys=self._keys(tails, heads),
            direction_known=self.directed is not None,
        )
        return attrs.evolve(graph, positions=node_positions(graph, positions))

    def _numbered(self) -> tuple[tuple[Label, ...], Any, Any]:
        ends = [end for edge in zip(self.tails, self.heads, strict=True) for end in edge]
        numbers: dict[Any, int] = {}
        named: dict[str, tuple[int, Label]] = {}
        for node in dict.fromkeys([*self.nodes, *ends]):
            label = _label(node)
            numbers[node] = named.setdefault(label_text(label), (len(named), label))[0]
        if not named:
            raise InputError("the graph has no nodes")
        if self.node_attributes and len(named) < len(self.nodes):  # 7 and "7" became one
            kept = np.unique([numbers[node] for node in self.nodes], return_index=True)[1]
            self.node_attributes = {
                n: [c[i] for i in kept] for n, c in self.node_attributes.items()
            }
        tails, heads = np.array([numbers[end] for end in ends], dtype=np.int64).reshape(-1, 2).T
        return tuple(label for _, label in named.values()), tails.copy(), heads.copy()

    def _keys(self, tails: Any, heads: Any) -> tuple[Label, ...] | None:
        """The multigraph's own keys, or a `key` attribute that tells parallel edges apart."""
        given = self.keys or _typed(self.edge_attributes.get("key", ()), ".")
        if not given or None in given:
            return None
        keys = tuple(map(_label, given))
        ends = zip(tails.tolist(), heads.tolist(), strict=True)
        pairs = [pair if self.directed else frozenset(pair) for pair in ends]
        apart = len(set(zip(pairs, map(label_text, keys), strict=True))) == len(pairs)
        return keys if apart and (self.keys or len(set(pairs)) < len(pairs)) else None


def _label(name: object) -> Label:
    if isinstance(name, tuple | list):
        return tuple(map(_label, name))
    if isinstance(name, numbers.Integral) or (isinstance(name, float) and name.is_integer()):
        return int(name)
    return str(name)


def _identifiers(column: Iterable[Any], name: str, place: Callable[[int], str]) -> tuple[str, ...]:
    first: dict[str, int] = {}
    for index, value in enumerate(column):
        if _plain(value) in (None, ""):
            raise InputError(f"{place(index)} has no {name!r}; an id must be complete and unique")
        text = label_text(_label(value))
        if first.setdefault(text, index) != index:
            raise InputError(
                f"{place(index)} repeats the {name!r} {text!r} of {place(first[text])}; "
                "an id must be complete and unique"
            )
    return tuple(first)


def _plain(value: Any) -> Any:
    """A value that JSON gives back unchanged."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if value is None or isinstance(value, bool | str):
        return value
    if isinstance(value, int):
        return value if abs(value) < 2**1000 else "inf"
    if isinstance(value, numbers.Real):
        return float(value) if math.isfinite(value) else None if math.isnan(value) else str(value)
    if isinstance(value, tuple | list):
        return [_plain(item) for item in value]
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    return str(value)


def _mark(column: Sequence[Any]) -> Mark | None:
    mark, doubtful = find_mark(value for value in column if isinstance(value, str))
    return mark or (None if doubtful and "," in doubtful else ".")


def _typed(column: Sequence[Any], mark: Mark | None) -> tuple[Any, ...]:
    """JSON values. Texts become numbers if they all are, with no doubt and no leading zero."""
    values = [_plain(value) for value in column]
    typed: dict[str, float | None] = {}
    for text in dict.fromkeys(value for value in values if isinstance(value, str)):
        plain = text if _WHOLE.fullmatch(text) else mark and plain_number(text, mark)
        if text in NO_VALUE:
            typed[text] = None
        elif plain and _WHOLE.fullmatch(plain):
            typed[text] = int(plain)
        elif plain and not plain.isdigit() and math.isfinite(float(plain)):
            typed[text] = float(plain)
        else:
            break
    else:
        return tuple(typed[value] if isinstance(value, str) else value for value in values)
    return tuple(None if value == "" else value for value in values)
