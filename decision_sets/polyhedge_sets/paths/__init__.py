"""Routes between two nodes of a grid or of any graph."""

from polyhedge_sets.paths.paths import Paths

__all__ = ["Paths"]
