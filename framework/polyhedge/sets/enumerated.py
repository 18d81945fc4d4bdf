"""The oracle and the Gibbs law of a set that lists its members. Both cost O(N d) a run."""

from typing import cast

import numpy as np

from polyhedge.arrays import Floats, draw_indices
from polyhedge.sets.gibbs import GibbsLaw


def member_totals(members: Floats, weights: Floats) -> Floats:
    """weights·v for each run and member, (runs, N). The stacked product keeps runs apart."""
    return (weights[:, None, :] @ members.T)[:, 0, :]


def cheapest(members: Floats, costs: Floats) -> Floats:
    """The first member of least cost, for each row of `costs`."""
    return cast(Floats, members[member_totals(members, costs).argmin(axis=1)])


class EnumeratedLaw(GibbsLaw):
    """A softmax over the rows of `members`."""

    def __init__(self, members: Floats, log_weights: Floats) -> None:
        energies = member_totals(members, log_weights)
        highest = energies.max(axis=1, keepdims=True)
        weights = np.exp(energies - highest)
        total = weights.sum(axis=1, keepdims=True)
        self._members = members
        self.probabilities: Floats = weights / total
        self._log_partition: Floats = (highest + np.log(total))[:, 0]

    @property
    def uniforms_needed(self) -> int:
        return 1

    def draw(self, uniforms: Floats) -> Floats:
        return self._members[draw_indices(self.probabilities, uniforms)]

    def marginals(self) -> Floats:
        return (self.probabilities[:, None, :] @ self._members)[:, 0, :]

    def second_moment(self) -> Floats:
        return np.stack([(self._members.T * row) @ self._members for row in self.probabilities])

    @property
    def log_partition(self) -> Floats:
        return self._log_partition
