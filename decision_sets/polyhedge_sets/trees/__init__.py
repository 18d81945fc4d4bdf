"""The spanning trees of a graph."""

from polyhedge_sets.trees.spanning_trees import SpanningTrees

__all__ = ["SpanningTrees"]
