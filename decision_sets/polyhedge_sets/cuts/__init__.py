"""The balanced cuts of a graph."""

from polyhedge_sets.cuts.balanced_cuts import BalancedCuts

__all__ = ["BalancedCuts"]
