"""The sequences behind the lower bounds."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import chain, cycle
from typing import Annotated

import numpy as np

from polyhedge import (
    DecisionSet,
    Draws,
    Feedback,
    Floats,
    History,
    Losses,
    LossSource,
    Opponent,
    Parameter,
    Round,
    component,
)
from polyhedge_plugins.losses.means import bernoulli_rounds, given_means, hidden_means


@component
class CoinFlips(LossSource):
    """Independent fair bits, on which every learner has the same expected regret.

    On N experts over n rounds it is n/2 − Σ_{k<n} P(Bin(n, 1/2) > k)^N.
    """

    def bind(self, decision_set: DecisionSet, feedback: Feedback, horizon: int | None) -> Losses:
        means = partial(given_means, np.full((1, decision_set.dimension), 0.5))
        return Losses(partial(bernoulli_rounds, means), (0.0, 1.0), Opponent.STOCHASTIC)


@component
class HiddenBest(LossSource):
    """Fair bits but for one hidden member, whose edge is too slight to find within the horizon.

    Its coordinates have mean 1/2 − ε. With ε = min(1, √(N/n))/4, every bandit learner on N ≥ 2
    arms has E R ≥ min(n, √(nN))/20. On parallel games each game hides an arm of its own, and the
    bounds add up. N is the number of coordinates for each one that a smallest member holds.
    """

    epsilon: Annotated[
        float | None, Parameter("ε; by default min(1, √(N/horizon))/4 for N arms a game.", 0, 0.5)
    ] = None

    examples = ({}, {"epsilon": 0.1})

    def bind(self, decision_set: DecisionSet, feedback: Feedback, horizon: int | None) -> Losses:
        epsilon = self.epsilon
        if epsilon is None:
            arms = decision_set.dimension / max(1, decision_set.min_size)
            epsilon = min(1.0, math.sqrt(arms / (horizon or 1))) / 4
        rounds = partial(bernoulli_rounds, partial(hidden_means, decision_set, 0.5 - epsilon, 0.5))
        return Losses(rounds, (0.0, 1.0), Opponent.STOCHASTIC, notes={"epsilon": epsilon})


@component
class LeaderTrap(LossSource):
    """The fixed sequence (1/2, 0), (0, 1), (1, 0), (0, 1), ... that defeats follow-the-leader.

    The two sides are a smallest member and the member that overlaps it least. What they share
    costs 0, and what neither holds costs 1. The leader is always about to be charged, so following
    it has regret of about n/2 for each coordinate in which the two differ.
    """

    def bind(self, decision_set: DecisionSet, feedback: Feedback, horizon: int | None) -> Losses:
        width = decision_set.dimension
        first = decision_set.argmin(np.ones((1, width)))
        second = decision_set.argmin(first + 1 / (width + 1))
        sides = first * (1 - second), second * (1 - first)
        stake = min(side.sum() for side in sides)
        odd, even = (side * stake / max(1.0, side.sum()) for side in sides)
        rest = (1 - first) * (1 - second)
        rounds = partial(_alternate, rest + odd / 2, rest + even, rest + odd)
        return Losses(rounds, (0.0, 1.0), Opponent.OBLIVIOUS)


def _alternate(
    opening: Floats, even: Floats, odd: Floats, draws: Draws, history: History
) -> Iterator[Round]:
    return chain([Round(opening)], cycle([Round(even), Round(odd)]))
