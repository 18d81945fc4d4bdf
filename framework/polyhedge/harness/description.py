"""What can be said of a problem before round one."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator, Sequence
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
from polyhedge.harness.study import Case, Entrant, kind_of
from polyhedge.protocols.strategy import Needs, Setting, Strategy
from polyhedge.sets.base import DecisionSet
from polyhedge.sets.capability import Capability
from polyhedge.sets.exploration import EXPLORATIONS

_SECONDS = 20.0
_ALWAYS_EXPLORED = 100
_MOST_EXPLORED = 800
_MOST_DESIGNED = 300
"""Coordinates up to which explorations are built, and optimal designs that are not the default."""
_LEFT_OUT = "would take long on this set; --all works it out"


class _Patience:
    """Decides which figures are worth waiting for. With `thorough`, all are."""

    def __init__(self, members: DecisionSet, thorough: bool) -> None:
        self._thorough = thorough
        self._dimension = members.dimension
        small = members.dimension <= _ALWAYS_EXPLORED  # then only compiling can take long
        self._deadline = math.inf if small else time.process_time() + _SECONDS
        if not thorough and members.has(Capability.EXPLORATION):
            # A spanner takes several oracle calls for each coordinate.
            costs = np.random.default_rng(0).random((2, 1, members.dimension))
            members.argmin(costs[0])
            began = time.process_time()
            members.argmin(costs[1])
            if (time.process_time() - began) * members.dimension * 8 > _SECONDS:
                self._deadline = began

    def allows(self, design: bool = False) -> bool:
        most = _MOST_DESIGNED if design else _MOST_EXPLORED
        return self._thorough or (self._dimension <= most and time.process_time() < self._deadline)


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
    patience = _Patience(problem.decision_set, thorough)
    members = _set(problem.decision_set, patience)
    explorations = _explorations(problem, defaults, patience)
    default = next((each for each in explorations if each["default"]), {})
    return {
        "name": case.name,
        "sweep": case.swept,
        "horizon": problem.rounds,
        "loss_range": problem.setting.loss_range,
        "set": members | {"lambda_min": default.get("lambda_min")},
        "feedback": {"kind": kind_of(problem.feedback), "details": problem.feedback.describe()},
        "losses": {"kind": kind_of(problem.losses), "details": problem.bound_losses.notes},
        "explorations": explorations,
        "strategies": [
            _fitness(each.name, each.strategy, problem, patience.allows()) for each in entrants
        ],
        "kinds": [
            _fitness(kind, defaults.get(kind), problem, patience.allows())
            for kind in default_catalogue().working("strategy")
        ],
    }


def _set(members: DecisionSet, patience: _Patience) -> dict[str, Any]:
    lacks = {str(capability): members.lacks(capability) for capability in Capability}
    rank = None
    closed_form = type(members).rank is not DecisionSet.rank
    if closed_form or members.has(Capability.SECOND_MOMENTS) or patience.allows():
        with contextlib.suppress(UnsupportedError):
            rank = members.rank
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


def _fitness(
    name: str, strategy: Strategy[Any] | None, problem: Problem, explore: bool = True
) -> dict[str, Any]:
    found = {"name": name, "fits": False, "reason": None, "bound": None, "notes": ()}
    if strategy is None:
        return found | {"reason": "needs parameters; add it to the config to have it checked"}
    try:
        if not explore and Capability.EXPLORATION in strategy.needs().capabilities:
            fit(cast(Strategy[Any], _NeedsOnly(strategy.needs)), problem.setting)
            return found | {"fits": True, "notes": (f"Its needs are met. Its tuning {_LEFT_OUT}.",)}
        plan = fit(strategy, problem.setting)
        bound = guarantee(problem, plan, np.array([float(problem.rounds)]))
    except Exception as error:  # a broken plugin is a reason like any other
        return found | {"reason": cause(error)}
    value = None if bound is None else float(np.ravel(bound.values)[-1])
    return found | {"fits": True, "bound": value, "notes": plan.notes}


def _explorations(
    problem: Problem, defaults: dict[str, Strategy[Any]], patience: _Patience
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
        if not patience.allows(design="optimal" in row["name"]):
            row["reason"] = _LEFT_OUT
            continue
        try:
            law = members.exploration(name)
        except UnsupportedError as error:
            row["reason"] = str(error)
            continue
        default = default if name else law.name
        row |= {"name": name or law.name, "report": law.report}
        row |= {"lambda_min": law.lambda_min, "max_leverage": law.max_leverage}
        for kind, explorer in _explorers(defaults, row["name"]):
            bound = _fitness(kind, explorer, problem)["bound"]
            if bound is not None and (row["bound"] is None or bound < row["bound"]):
                row |= {"bound": bound, "bound_by": kind}
    return rows


def _explorers(defaults: dict[str, Strategy[Any]], name: str) -> Iterator[tuple[str, Any]]:
    """The kinds that take `exploration = name`, made with it."""
    for kind in defaults:
        with contextlib.suppress(PolyhedgeError):
            yield kind, build(Strategy, {"kind": kind, "exploration": name})
