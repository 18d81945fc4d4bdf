"""Tours as a CP-SAT circuit constraint."""

from typing import Any

from polyhedge_sets.diagram.travel import arcs_of
from polyhedge_sets.graphs import Graph


def circuit_model(graph: Graph) -> tuple[Any, list[Any]]:
    """The model, and a Boolean variable for each edge. Every node must have an edge."""
    from ortools.sat.python import cp_model

    model = cp_model.CpModel()
    ways: list[list[Any]] = [[] for _ in graph.tails]
    circuit = []
    for tail, head, edge in zip(*(array.tolist() for array in arcs_of(graph)), strict=True):
        ways[edge].append(model.new_bool_var(""))
        circuit.append((tail, head, ways[edge][-1]))
    model.add_circuit(circuit)
    variables = []
    for literals in ways:
        if len(literals) == 1:
            variables.append(literals[0])
        else:
            variables.append(model.new_bool_var(""))
            model.add(variables[-1] == sum(literals))
    return model, variables
