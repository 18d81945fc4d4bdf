"""Follow the leader."""

import attrs
import numpy as np

from polyhedge import (
    Floats,
    Needs,
    Observation,
    Proposal,
    Reveals,
    Scale,
    Setting,
    Strategy,
    Turn,
    component,
)


@attrs.define
class Totals:
    losses: Floats


@component
class FollowTheLeader(Strategy[Totals]):
    """Play argmin_v L·v, where L sums the past losses. One oracle call a round."""

    def needs(self) -> Needs:
        return Needs((Reveals.FULL,), scale=Scale.RAW, avoids_unavailable=True)

    def start(self, setting: Setting, runs: int) -> Totals:
        return Totals(np.zeros((runs, setting.decision_set.dimension)))

    def propose(self, setting: Setting, state: Totals, turn: Turn) -> Proposal:
        actions = turn.choices.argmin(state.losses)
        return Proposal(actions, marginals=actions)

    def update(
        self, setting: Setting, state: Totals, proposal: Proposal, observation: Observation
    ) -> None:
        state.losses += observation.values
