"""The matchings of a bipartite graph that cover its smaller side."""

from polyhedge_sets.matchings.matchings import Matchings

__all__ = ["Matchings"]
