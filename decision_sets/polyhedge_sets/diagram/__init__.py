"""One labelled DAG serves experts, m-sets, games, routes and tours."""

from polyhedge_sets.diagram.diagram import Diagram
from polyhedge_sets.diagram.diagram_set import DiagramSet

__all__ = ["Diagram", "DiagramSet"]
