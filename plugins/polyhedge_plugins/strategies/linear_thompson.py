"""Thompson sampling from the total loss alone."""

import math
from typing import Annotated

import attrs
import numpy as np

from polyhedge import (
    Capability,
    Floats,
    Needs,
    Observation,
    Parameter,
    Proposal,
    Reveals,
    Scale,
    Setting,
    Strategy,
    Turn,
    component,
)
from polyhedge.arrays import kernel, row_dots

_RIDGE = 1e-4
"""The prior weighs as much as this share of a round, so each direction is tried early."""


@attrs.define(eq=False)
class Regression:
    """A ridge regression in square-root form, of totals less `level` for each item played."""

    factor: Floats
    """(runs, r, r + 1): [R | z], with R upper triangular, RᵀR the precision and R θ = z the fit."""
    residual: Floats
    """(runs,): the sum of squared residuals."""
    level: Floats
    """(runs,): the first loss per item, on which the prior is centred."""
    extremes: Floats
    """(2, runs): the lowest and highest total."""
    rounds: int = 0


@component
class LinearThompson(Strategy[Regression]):
    """Play the best member under a draw from a regression of the totals on the members played.

    The regression is within the span of the set, with a weak ridge prior. The noise variance is the
    mean squared residual, counting the range of the totals as one more residual, so it needs no
    range and no step depends on the unit. A round takes O(r d) and one oracle call. It assumes
    that losses are random about steady means, and has no guarantee.
    """

    spread: Annotated[
        float, Parameter("Multiplies each draw's standard deviation.", above=0, maximum=1e6)
    ] = 1.0

    def needs(self) -> Needs:
        capabilities = (Capability.SIGNED_COSTS, Capability.EXPLORATION)
        return Needs((Reveals.BANDIT,), capabilities, Scale.RAW, avoids_unavailable=True)

    def start(self, setting: Setting, runs: int) -> Regression:
        rank = setting.decision_set.rank
        factor = np.tile(math.sqrt(_RIDGE) * np.eye(rank, rank + 1), (runs, 1, 1))
        return Regression(factor, np.zeros(runs), np.zeros(runs), np.zeros((2, runs)))

    def propose(self, setting: Setting, state: Regression, turn: Turn) -> Proposal:
        basis = setting.decision_set.span.basis
        # While all totals are equal any scale will do, and their own keeps the unit out.
        reach = state.extremes[1] - state.extremes[0]
        reach = np.where(reach > 0, reach, np.abs(state.level))
        scatter = state.residual + reach**2
        deviation = self.spread * np.sqrt(np.where(scatter > 0, scatter, 1.0) / (state.rounds + 1))
        drawn = _solve(state.factor, deviation[:, None] * turn.draws.normal(max(1, basis.shape[1])))
        return Proposal(turn.choices.argmin(_times(drawn, basis.T) + state.level[:, None]))

    def update(
        self, setting: Setting, state: Regression, proposal: Proposal, observation: Observation
    ) -> None:
        sizes = proposal.actions.sum(axis=1)
        _count(state, observation.values, sizes)
        features = _times(proposal.actions, setting.decision_set.span.basis)
        _absorb(state.factor, state.residual, features, observation.values - state.level * sizes)

    def warm_start(self, setting: Setting, state: Regression, readings: Observation) -> None:
        """A row tells of every direction, each with one coordinate's share of a total's noise."""
        members, losses = setting.decision_set, readings.values
        cheapest = members.argmin(losses)
        _count(state, row_dots(cheapest, losses), cheapest.sum(axis=1))
        weight = math.sqrt(max(1, members.min_size))
        targets = weight * _times(losses - state.level[:, None], members.span.basis)
        for direction, target in zip(weight * np.eye(members.rank), targets.T, strict=True):
            features = np.tile(direction, (len(losses), 1))
            _absorb(state.factor, state.residual, features, target.copy())
        state.rounds += max(0, members.rank - 1)


def _times(rows: Floats, matrix: Floats) -> Floats:
    """rows @ matrix, stacked so that no run's result depends on the others."""
    return (rows[:, None, :] @ matrix)[:, 0, :]


def _count(state: Regression, totals: Floats, sizes: Floats) -> None:
    if not state.rounds:
        state.level = totals / np.maximum(sizes, 1)
        state.extremes[:] = totals
    np.minimum(state.extremes[0], totals, out=state.extremes[0])
    np.maximum(state.extremes[1], totals, out=state.extremes[1])
    state.rounds += 1


@kernel
def _absorb(factors: Floats, residual: Floats, features: Floats, targets: Floats) -> None:
    """Add one observation per run, by Givens rotations."""
    runs, rank = features.shape
    fresh = np.empty(rank + 1)
    for run in range(runs):
        for column in range(rank):
            fresh[column] = features[run, column]
        fresh[rank] = targets[run]
        for pivot in range(rank):
            row = factors[run, pivot]
            length = math.sqrt(row[pivot] ** 2 + fresh[pivot] ** 2)
            cosine, sine = row[pivot] / length, fresh[pivot] / length
            for column in range(pivot, rank + 1):
                old, new = row[column], fresh[column]
                row[column], fresh[column] = cosine * old + sine * new, cosine * new - sine * old
        residual[run] += fresh[rank] ** 2


@kernel
def _solve(factors: Floats, noise: Floats) -> Floats:
    """θ with R θ = z + noise, which for white noise is a draw from the posterior."""
    runs, rank = factors.shape[:2]
    drawn = np.empty((runs, rank))
    for run in range(runs):
        for pivot in range(rank - 1, -1, -1):
            row = factors[run, pivot]
            value = row[rank] + noise[run, pivot]
            for column in range(pivot + 1, rank):
                value -= row[column] * drawn[run, column]
            drawn[run, pivot] = value / row[pivot]
    return drawn
