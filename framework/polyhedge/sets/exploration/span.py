"""The linear span of a set's members."""

import attrs
import numpy as np

from polyhedge.arrays import Floats, Ints
from polyhedge.sets.base import DecisionSet


@attrs.frozen(eq=False)
class Span:
    """span(S), fixed once so that no round has to guess a rank."""

    basis: Floats
    """(d, r), orthonormal columns."""
    coordinates: Ints
    """J: r coordinates, ascending, whose values determine a vector of the span."""

    @property
    def rank(self) -> int:
        return len(self.coordinates)


def span_of(decision_set: DecisionSet) -> Span:
    from scipy.linalg import qr

    moment = decision_set.law(np.zeros((1, decision_set.dimension))).second_moment()[0]
    values, vectors = np.linalg.eigh(moment)
    basis = vectors[:, values > 1e-10]
    pivots = qr(basis.T, pivoting=True, mode="r")[1]
    return Span(basis, np.sort(pivots[: basis.shape[1]]).astype(np.int64))
