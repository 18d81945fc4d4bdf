"""The convex hull of a set: projection, decomposition and facets."""

from polyhedge.sets.base import DecisionSet
from polyhedge.sets.capability import Capability


class Hull:
    pass


class Facets:
    pass


def why_not_enumerated(decision_set: DecisionSet, capability: Capability) -> str | None:
    return "not written"
