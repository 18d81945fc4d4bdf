"""Adversaries that see past play."""

from collections.abc import Iterator
from itertools import count
from typing import Annotated, Literal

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
class Adaptive(LossSource):
    """An adversary that sets each round's losses from the run's past play.

    With k the size of the last action, and ties going to the earlier label:

    - `last_action` charges 1 to the coordinates just played;
    - `most_played` charges 1 to the k coordinates played most often;
    - `all_but_least_played` charges 1 to all but the k played least often;
    - `frequency` charges each coordinate the share of past rounds in which it was played.

    It never sees the coming action. Regret is measured on the losses that it really chose.
    """

    charge: Annotated[
        Literal["last_action", "most_played", "all_but_least_played", "frequency"],
        Parameter("Which coordinates it charges."),
    ] = "last_action"

    examples = (
        {},
        {"charge": "most_played"},
        {"charge": "all_but_least_played"},
        {"charge": "frequency"},
    )

    def bind(self, decision_set: DecisionSet, feedback: Feedback, horizon: int | None) -> Losses:
        return Losses(self._rounds, (0.0, 1.0), Opponent.ADAPTIVE)

    def _rounds(self, draws: Draws, history: History) -> Iterator[Round]:
        for played in count():
            if self.charge == "last_action":
                yield Round(history.last_actions.copy())
            elif self.charge == "frequency":
                yield Round(history.counts / max(1, played))
            elif self.charge == "most_played":
                yield Round(_smallest(-history.counts, history.last_actions))
            else:
                yield Round(1 - _smallest(history.counts, history.last_actions))


def _smallest(values: Floats, actions: Floats) -> Floats:
    """Marks as many of each row's smallest values as that row's action has ones."""
    marks = np.empty(values.shape)
    leading = np.arange(values.shape[1]) < actions.sum(axis=1, keepdims=True)
    np.put_along_axis(marks, values.argsort(axis=1, kind="stable"), leading, axis=1)
    return marks
