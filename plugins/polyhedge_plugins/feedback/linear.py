"""The three standard views of a linear loss."""

import numpy as np

from polyhedge import Draws, Feedback, Floats, Observation, Reveals, Round, component
from polyhedge.arrays import row_dots


@component
class Full(Feedback):
    """Every coordinate's loss, played or not."""

    reveals = Reveals.FULL
    standard = True

    def reveal(self, actions: Floats, losses: Round, draws: Draws) -> Observation:
        values = np.empty(actions.shape)
        values[:] = losses.losses
        return Observation(values, np.ones(actions.shape))


@component
class SemiBandit(Feedback):
    """The loss of each coordinate played."""

    reveals = Reveals.SEMI_BANDIT
    standard = True

    def reveal(self, actions: Floats, losses: Round, draws: Draws) -> Observation:
        values = losses.losses * actions
        values += 0.0  # a hidden negative loss would otherwise show as -0.0
        return Observation(values, actions)


@component
class Bandit(Feedback):
    """Only the total loss of the member played."""

    reveals = Reveals.BANDIT
    standard = True

    def reveal(self, actions: Floats, losses: Round, draws: Draws) -> Observation:
        return Observation(row_dots(losses.losses, actions), np.ones(len(actions)))
