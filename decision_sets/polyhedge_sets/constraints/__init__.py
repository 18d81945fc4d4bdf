"""Sets defined by constraints, and solved with CP-SAT."""

from polyhedge_sets.constraints.linear import Constraints
from polyhedge_sets.constraints.model import CpSatSet

__all__ = ["Constraints", "CpSatSet"]
