"""Balanced cuts as a CP-SAT model."""

from polyhedge_sets.graphs import Graph
from polyhedge_sets.solvers.cp_sat import CpSatOracle


def bisection_oracle(graph: Graph, effort: float | None) -> CpSatOracle:
    """Each node has a side, and each edge is the exclusive or of its ends' sides."""
    from ortools.sat.python import cp_model

    model = cp_model.CpModel()
    sides = [model.new_bool_var("") for _ in graph.nodes]
    model.add(sum(sides) == len(sides) // 2)
    if len(sides) % 2 == 0:
        model.add(sides[0] == 0)
    cut = [model.new_bool_var("") for _ in graph.tails]
    for crosses, tail, head in zip(cut, graph.tails.tolist(), graph.heads.tolist(), strict=True):
        for one, other in ((sides[tail], sides[head]), (~sides[tail], ~sides[head])):
            model.add_bool_or([~crosses, one, other])
            model.add_bool_or([crosses, ~one, other])
    return CpSatOracle(model, cut, effort)
