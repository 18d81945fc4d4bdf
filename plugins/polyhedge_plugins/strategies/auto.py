"""The default strategy, which picks another."""

from typing import Any

from polyhedge import (
    Needs,
    Observation,
    Proposal,
    Reveals,
    Scale,
    Setting,
    Strategy,
    Turn,
    UnsupportedError,
    component,
)
from polyhedge_plugins.strategies.linear_thompson import LinearThompson
from polyhedge_plugins.strategies.thompson import Thompson

_ONLY_PICKS = "auto plays through the strategy that `resolve` returns"


@component
class Auto(Strategy[None]):
    """Pick a method that needs no range, horizon or rate, from the set and the feedback."""

    def needs(self) -> Needs:
        feedback = (Reveals.FULL, Reveals.SEMI_BANDIT, Reveals.BANDIT, Reveals.SIGNAL)
        return Needs(feedback, scale=Scale.RAW)

    def resolve(self, setting: Setting) -> Strategy[Any]:
        return _choice(setting)[0]

    def explain(self, setting: Setting) -> str:
        return _choice(setting)[1]

    def start(self, setting: Setting, runs: int) -> None:
        raise UnsupportedError(_ONLY_PICKS)

    def propose(self, setting: Setting, state: None, turn: Turn) -> Proposal:
        raise UnsupportedError(_ONLY_PICKS)

    def update(
        self, setting: Setting, state: None, proposal: Proposal, observation: Observation
    ) -> None:
        raise UnsupportedError(_ONLY_PICKS)


def _choice(setting: Setting) -> tuple[Strategy[Any], str]:
    if setting.feedback is Reveals.SIGNAL:
        from polyhedge_plugins.monitoring import choose_strategy

        return choose_strategy(setting.model)
    if setting.feedback is Reveals.BANDIT:
        return LinearThompson(), "auto chose linear_thompson; it has no worst-case guarantee."
    return Thompson(), "auto chose thompson; it has no worst-case guarantee."
