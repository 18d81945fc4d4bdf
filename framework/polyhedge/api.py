"""Making components in Python, with the kinds and parameters of config."""

from typing import Any, cast

from polyhedge.config.build import build
from polyhedge.protocols.strategy import Strategy
from polyhedge.sets.base import DecisionSet


def decision_set(kind: str, /, **parameters: Any) -> DecisionSet:
    """The set of that kind, such as `decision_set("spanning_trees", nodes=6)`."""
    return cast(DecisionSet, build(DecisionSet, {"kind": kind, **parameters}))


def strategy(kind: str, /, **parameters: Any) -> Strategy[Any]:
    """The strategy of that kind, such as `strategy("comb_ucb", confidence=0.5)`."""
    return cast(Strategy[Any], build(Strategy, {"kind": kind, **parameters}))
