"""What can be said of a problem before round one."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, cast

import attrs
import numpy as np

from polyhedge.catalogue import default_catalogue
from polyhedge.config.build import build
from polyhedge.errors import PolyhedgeError, UnsupportedError
from polyhedge.game.compatibility import default_strategies, fit
from polyhedge.game.loop import guarantee
from polyhedge.game.problem import Problem
from polyhedge.harness.causes import cause
from polyhedge.harness.patience import Patience
from polyhedge.harness.study import Case, Entrant, kind_of
from polyhedge.protocols.strategy import Needs, Setting, Strategy
from polyhedge.sets.base import DecisionSet
from polyhedge.sets.capability import Capability
from polyhedge.sets.exploration import EXPLORATIONS

_SECONDS = 10.0
"""For all of one problem's slow figures."""
_ALWAYS_EXPLORED = 100
_MOST_EXPLORED = 800
_MOST_DESIGNED = 300
"""Coordinates up to which explorations are tried, and optimal designs that are not the default."""
_LEFT_OUT = "would take long on this set; --all works it out"


@attrs.frozen
class _NeedsOnly:
    """Takes a strategy's place in the compatibility check, without its costly tuning."""

    needs: Callable[[], Needs]

    def resolve(self, setting: Setting) -> "_NeedsOnly":
        return self

    def explain(self, setting: Setting) -> None:
        """There is nothing to say."""


def describe_problem(case: Case, entrants: Sequence[Entrant], thorough: bool) -> dict[str, Any]:
    """The facts that `polyhedge describe` shows, as JSON values."""
    problem, defaults = case.problem, default_strategies()
    width = 0 if thorough else problem.decision_set.dimension
    small = width <= _ALWAYS_EXPLORED and problem.decision_set.has(Capability.SECOND_MOMENTS)
    patience = Patience(None if thorough or small else _SECONDS)
    explorations = _explorations(problem, defaults, patience, width)
    members = _set(problem.decision_set, patience)
    default = next((each for each in explorations if each["default"]), {})
    verdict = partial(_verdict, problem, patience, default.get("reason") != _LEFT_OUT)
    return {
        "name": case.name,
        "sweep": case.swept,
        "horizon": problem.rounds,
        "loss_range": problem.setting.loss_range,
        "set": members | {"lambda_min": default.get("lambda_min")},
        "feedback": {"kind": kind_of(problem.feedback), "details": problem.feedback.describe()},
        "losses": {"kind": kind_of(problem.losses), "details": problem.bound_losses.notes},
        "explorations": explorations,
        "strategies": [verdict(each.name, each.strategy) for each in entrants],
        "kinds": [
            verdict(kind, defaults.get(kind)) for kind in default_catalogue().working("strategy")
        ],
    }


def _set(members: DecisionSet, patience: Patience) -> dict[str, Any]:
    lacks = {str(capability): members.lacks(capability) for capability in Capability}
    rank = None
    with contextlib.suppress(UnsupportedError):
        rank = patience.attempt(lambda: members.rank)
    return {
        "kind": kind_of(members),
        "dimension": members.dimension,
        "count": members.count,
        "log_count": members.log_count,
        "rank": rank,
        "min_size": members.min_size,
        "max_size": members.max_size,
        "sizes_differ": members.min_size != members.max_size,
        "capabilities": [name for name, reason in lacks.items() if reason is None],
        "lacks": {name: reason for name, reason in lacks.items() if reason is not None},
        "approximations": members.approximations,
        "details": members.describe(),
    }


def _verdict(
    problem: Problem, patience: Patience, explore: bool, name: str, strategy: Strategy[Any] | None
) -> dict[str, Any]:
    """Whether a strategy fits; if tuning it is slow, only whether its declared needs are met."""
    found = {"name": name, "fits": False, "reason": None, "bound": None, "notes": ()}
    if strategy is None:
        return found | {"reason": "needs parameters; add it to the config to have it checked"}
    try:
        tuned = None
        if explore or Capability.EXPLORATION not in strategy.needs().capabilities:
            tuned = patience.attempt(partial(_tuned, strategy, problem))
        if tuned is None:
            fit(cast(Strategy[Any], _NeedsOnly(strategy.needs)), problem.setting)
            tuned = {"notes": (f"Its needs are met. Its tuning {_LEFT_OUT}.",)}
    except Exception as error:  # a broken plugin is a reason like any other
        return found | {"reason": cause(error)}
    return found | {"fits": True} | tuned


def _tuned(strategy: Strategy[Any], problem: Problem) -> dict[str, Any]:
    plan = fit(strategy, problem.setting)
    bound = guarantee(problem, plan, np.array([float(problem.rounds)]))
    value = None if bound is None else float(np.ravel(bound.values)[-1])
    return {"bound": value, "notes": plan.notes}


def _explorations(
    problem: Problem, defaults: dict[str, Strategy[Any]], patience: Patience, width: int
) -> list[dict[str, Any]]:
    """Each μ, with the least bound that a strategy with an `exploration` parameter gets from it."""
    members = problem.decision_set
    if not members.has(Capability.EXPLORATION):
        return []
    rows, default = [], None
    for name in (None, *EXPLORATIONS):
        row: dict[str, Any] = {"name": name or "default", "default": name is None}
        row |= dict.fromkeys(
            ("lambda_min", "max_leverage", "bound", "bound_by", "reason", "report")
        )
        if name is not None and name == default:
            continue
        rows.append(row)
        law, most = None, _MOST_DESIGNED if "optimal" in row["name"] else _MOST_EXPLORED
        try:
            if width <= most and (name == "uniform" or rows[0]["reason"] != _LEFT_OUT):
                law = patience.attempt(partial(members.exploration, name))
        except UnsupportedError as error:
            row["reason"] = str(error)
            continue
        if law is None:
            row["reason"] = _LEFT_OUT
            continue
        default = default if name else law.name
        row |= {"name": name or law.name, "report": law.report}
        row |= {"lambda_min": law.lambda_min, "max_leverage": law.max_leverage}
        for kind, explorer in _explorers(defaults, row["name"]):
            bound = _verdict(problem, patience, True, kind, explorer)["bound"]
            if bound is not None and (row["bound"] is None or bound < row["bound"]):
                row |= {"bound": bound, "bound_by": kind}
    return rows


def _explorers(defaults: dict[str, Strategy[Any]], name: str) -> Iterator[tuple[str, Any]]:
    """The kinds that take `exploration = name`, made with it."""
    for kind in defaults:
        with contextlib.suppress(PolyhedgeError):
            yield kind, build(Strategy, {"kind": kind, "exploration": name})
