"""The convex hull of a set: projection, decomposition and facets."""

from polyhedge.sets.hull.contract import Hull, Mixture, Projection
from polyhedge.sets.hull.enumerated import enumerated_facets, enumerated_hull, why_not_enumerated
from polyhedge.sets.hull.facets import Facets
from polyhedge.sets.hull.potentials import Entropy, Polynomial, Potential

__all__ = [
    "Entropy",
    "Facets",
    "Hull",
    "Mixture",
    "Polynomial",
    "Potential",
    "Projection",
    "enumerated_facets",
    "enumerated_hull",
    "why_not_enumerated",
]
