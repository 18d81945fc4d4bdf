"""Tours that visit every node once."""

from polyhedge_sets.cycles.cycles import HamiltonianCycles

__all__ = ["HamiltonianCycles"]
