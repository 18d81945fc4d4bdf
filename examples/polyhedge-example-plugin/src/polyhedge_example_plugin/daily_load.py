from typing import Annotated

import numpy as np

import polyhedge as ph


@ph.component
class DailyLoad(ph.LossSource):
    """A load that rises and falls once over the coordinates, with uniform noise."""

    peak: Annotated[float, ph.Parameter("The busiest time of day.", minimum=0, maximum=1)] = 0.5

    def bind(self, decision_set, feedback, horizon):
        slots = decision_set.dimension
        means = 0.5 + 0.25 * np.cos(2 * np.pi * (np.arange(slots)[None] / slots - self.peak))

        def rounds(draws, history):
            while True:
                yield ph.Round(means + (draws.uniform(slots) - 0.5) / 2, means)

        return ph.Losses(rounds, loss_range=(0.0, 1.0), opponent=ph.Opponent.STOCHASTIC)
