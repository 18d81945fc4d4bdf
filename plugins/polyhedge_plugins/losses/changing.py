"""Bernoulli losses whose best member changes, smoothly or at a stroke."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import count
from typing import Annotated

import numpy as np

from polyhedge import (
    DecisionSet,
    Draws,
    Feedback,
    History,
    Losses,
    LossSource,
    Opponent,
    Parameter,
    Round,
    component,
)
from polyhedge_plugins.losses.means import flips, hidden_member


@component
class Drifting(LossSource):
    """Bernoulli losses whose means follow sine waves, each with its own random phase.

    In round t the mean is 0.5 + amplitude · sin(2π t/period + φ), with φ drawn once in each run.
    """

    amplitude: Annotated[float, Parameter("How far a mean moves from 0.5.", 0, 0.5)] = 0.3
    period: Annotated[
        float | None, Parameter("Rounds in one wave; by default the horizon.", minimum=1)
    ] = None

    examples = ({}, {"period": 7, "amplitude": 0.5})

    def bind(self, decision_set: DecisionSet, feedback: Feedback, horizon: int | None) -> Losses:
        period = self.period or horizon or 1
        rounds = partial(self._rounds, decision_set.dimension, period)
        return Losses(rounds, (0.0, 1.0), Opponent.OBLIVIOUS, notes={"period": period})

    def _rounds(self, width: int, period: float, draws: Draws, history: History) -> Iterator[Round]:
        phases = math.tau * draws.uniform(width)
        sines, cosines = self.amplitude * np.sin(phases), self.amplitude * np.cos(phases)
        for number in count(1):
            angle = math.tau * number / period
            yield flips(0.5 + sines * math.cos(angle) + cosines * math.sin(angle), draws)


@component
class Switching(LossSource):
    """Bernoulli losses whose hidden best member is replaced at evenly spaced rounds.

    Each new member is drawn at random, and steers clear of the coordinates of the last.
    """

    switches: Annotated[int, Parameter("How often it is replaced within the horizon.", 0)] = 3
    gap: Annotated[
        float, Parameter("Means 0.5 − gap/2 on the hidden member, 0.5 + gap/2 elsewhere.", 0, 1)
    ] = 0.4

    def bind(self, decision_set: DecisionSet, feedback: Feedback, horizon: int | None) -> Losses:
        return Losses(partial(self._rounds, decision_set, horizon or 1), (0.0, 1.0))

    def _rounds(
        self, decision_set: DecisionSet, horizon: int, draws: Draws, history: History
    ) -> Iterator[Round]:
        stretches = min(self.switches + 1, horizon)
        member = np.zeros((draws.runs, decision_set.dimension))
        for stretch in count():
            member = hidden_member(decision_set, draws, avoid=member)
            means = 0.5 + self.gap * (0.5 - member)
            for _ in range(horizon * stretch // stretches, horizon * (stretch + 1) // stretches):
                yield flips(means, draws)
