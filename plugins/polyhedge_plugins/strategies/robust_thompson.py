"""Thompson sampling for losses that may not be steady."""

import attrs
import numpy as np

from polyhedge import Floats, Needs, Observation, Proposal, Setting, Strategy, Turn, component
from polyhedge_plugins.strategies.parts.level import Level
from polyhedge_plugins.strategies.parts.persistence import Persistence
from polyhedge_plugins.strategies.parts.statistics import (
    Discount,
    Nominal,
    Statistics,
    check_costs,
    nominal_readings,
)
from polyhedge_plugins.strategies.parts.trials import Trials
from polyhedge_plugins.strategies.thompson import Spread, Thompson, draw_costs


@attrs.define(eq=False)
class Beliefs:
    plain: Statistics
    level: Level
    persistence: Persistence
    trials: Trials
    rounds: int = 0
    """How many have been learnt from."""


@component
class RobustThompson(Strategy[Beliefs]):
    """`thompson` that follows a common level, avoids passing jams, and gives second chances.

    Each round it draws costs as `thompson` does, from means that move with a `Level` if there is
    evidence of one. `Trials` caps each at the coordinate's recent mean, and retries it every
    5 (d + √(d t)) rounds. `Persistence` adds what is left of its last departure from the mean.

    The draws are narrower than `thompson`'s, since a coordinate ruled out by bad luck is retried.
    No step depends on the unit. A round takes O(d) and one oracle call. It has no proved bound.
    """

    spread: Spread = 0.8
    discount: Discount = 1.0
    nominal: Nominal = None

    examples = ({}, {"discount": 0.99})

    def needs(self) -> Needs:
        return Thompson().needs()

    def resolve(self, setting: Setting) -> "RobustThompson":
        check_costs(setting, self.nominal)
        return self

    def start(self, setting: Setting, runs: int) -> Beliefs:
        shape = runs, setting.decision_set.dimension
        state = Beliefs(
            Statistics.start(*shape),
            Level.start(*shape),
            Persistence.start(*shape),
            Trials.start(*shape),
        )
        if self.nominal is not None:
            self.warm_start(setting, state, nominal_readings(setting, self.nominal, runs))
        return state

    def propose(self, setting: Setting, state: Beliefs, turn: Turn) -> Proposal:
        costs = draw_costs(state.level.view(state.plain), turn, self.spread, setting.signed)
        state.trials.cap(costs, state.plain.lowest, state.level, state.rounds + 1)
        state.persistence.predict(costs, state.rounds + 1)
        return Proposal(turn.choices.argmin(costs if setting.signed else np.maximum(costs, 0.0)))

    def update(
        self, setting: Setting, state: Beliefs, proposal: Proposal, observation: Observation
    ) -> None:
        self._learn(state, observation, proposal.actions)

    def warm_start(self, setting: Setting, state: Beliefs, readings: Observation) -> None:
        self._learn(state, readings, readings.seen)

    def _learn(self, state: Beliefs, readings: Observation, played: Floats) -> None:
        now = state.rounds = state.rounds + 1
        before = state.level.view(state.plain)
        state.level.judge(state.plain, readings, state.persistence.last, now)
        state.persistence.add(before, readings, now)
        state.trials.add(readings, played, state.level, now)
        state.plain.add(readings, played, self.discount, wary=True)
        state.level.add(readings, played, self.discount)
