"""Putting the edges of a route or a tour in the order of travel."""

from polyhedge import Floats, InputError
from polyhedge_sets.graphs import Graph


def travel_order(graph: Graph, member: Floats, start: int) -> list[int]:
    """The edges of `member` as they are met from `start`. Of two ways to go, the earlier edge."""
    edges = member.nonzero()[0]
    leaving: dict[int, dict[int, int]] = {}
    ends = graph.tails[edges].tolist(), graph.heads[edges].tolist()
    for edge, tail, head in zip(edges.tolist(), *ends, strict=True):
        leaving.setdefault(tail, {})[edge] = head
        if not graph.directed:
            leaving.setdefault(head, {})[edge] = tail
    order, node = [], start
    while onward := leaving.pop(node, None):
        edge, node = next(iter(onward.items()))
        leaving.get(node, {}).pop(edge, None)
        order.append(edge)
    if len(order) != len(edges):
        raise InputError("these edges do not form one route")
    return order
