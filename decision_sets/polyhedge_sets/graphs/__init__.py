"""Graphs with a fixed edge order, and the base of the sets whose coordinates are edges."""

from polyhedge_sets.graphs.edge_set import EdgeSet
from polyhedge_sets.graphs.graph import Graph

__all__ = ["EdgeSet", "Graph"]
