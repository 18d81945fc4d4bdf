"""Independent 0/1 losses."""

from collections.abc import Iterator
from functools import partial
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


@component
class Bernoulli(LossSource):
    """Each coordinate is 1 with its own fixed probability."""

    means: Annotated[tuple[float, ...], Parameter("In label order.", 0, 1)]

    def bind(self, decision_set: DecisionSet, feedback: Feedback, horizon: int | None) -> Losses:
        means = decision_set.vector(self.means)[None]
        return Losses(partial(_rounds, means), (0.0, 1.0), Opponent.STOCHASTIC)


def _rounds(means: Floats, draws: Draws, history: History) -> Iterator[Round]:
    while True:
        yield Round((draws.uniform(means.shape[1]) < means).astype(np.float64), means)
