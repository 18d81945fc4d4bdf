"""What can be said of a problem before round one."""

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from polyhedge.catalogue import default_catalogue
from polyhedge.errors import UnsupportedError
from polyhedge.game.compatibility import default_strategies, fit
from polyhedge.game.loop import guarantee
from polyhedge.game.problem import Problem
from polyhedge.harness.causes import cause
from polyhedge.harness.study import Case, Entrant, kind_of
from polyhedge.parameters import fields_of
from polyhedge.protocols.strategy import Strategy
from polyhedge.sets.base import DecisionSet
from polyhedge.sets.capability import Capability
from polyhedge.sets.exploration import EXPLORATIONS

MOST_DESIGNED = 120
"""Past this many coordinates, only the default exploration is built unless all are asked for."""


def describe_problem(case: Case, entrants: Sequence[Entrant], thorough: bool) -> dict[str, Any]:
    """The facts that `polyhedge describe` shows, as JSON values."""
    problem, defaults = case.problem, default_strategies()
    explorations = _explorations(problem, defaults, thorough)
    default = next((each for each in explorations if each["default"]), {})
    return {
        "name": case.name,
        "sweep": case.swept,
        "horizon": problem.rounds,
        "loss_range": problem.setting.loss_range,
        "set": _set(problem.decision_set) | {"lambda_min": default.get("lambda_min")},
        "feedback": {"kind": kind_of(problem.feedback), "details": problem.feedback.describe()},
        "losses": {"kind": kind_of(problem.losses), "details": problem.bound_losses.notes},
        "explorations": explorations,
        "strategies": [_fitness(each.name, each.strategy, problem) for each in entrants],
        "kinds": [
            _fitness(kind, defaults.get(kind), problem)
            for kind in default_catalogue().working("strategy")
        ],
    }


def _set(members: DecisionSet) -> dict[str, Any]:
    lacks = {str(capability): members.lacks(capability) for capability in Capability}
    try:
        rank = members.rank
    except UnsupportedError:
        rank = None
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


def _fitness(name: str, strategy: Strategy[Any] | None, problem: Problem) -> dict[str, Any]:
    found = {"name": name, "fits": False, "reason": None, "bound": None, "notes": ()}
    if strategy is None:
        return found | {"reason": "needs parameters; add it to the config to have it checked"}
    try:
        plan = fit(strategy, problem.setting)
        bound = guarantee(problem, plan, np.array([float(problem.rounds)]))
    except Exception as error:  # a broken plugin is a reason like any other
        return found | {"reason": cause(error)}
    value = None if bound is None else float(np.ravel(bound.values)[-1])
    return found | {"fits": True, "bound": value, "notes": plan.notes}


def _explorations(
    problem: Problem, defaults: dict[str, Strategy[Any]], thorough: bool
) -> list[dict[str, Any]]:
    """Each μ, with the least bound that a strategy with an `exploration` parameter gets from it."""
    members = problem.decision_set
    if not members.has(Capability.EXPLORATION):
        return []
    explorers: dict[str, Any] = {
        kind: strategy
        for kind, strategy in defaults.items()
        if any(field.name == "exploration" for field in fields_of(type(strategy)))
    }
    rows, default = [], None
    for name in (None, *EXPLORATIONS):
        row: dict[str, Any] = {"name": name or "default", "default": name is None}
        row |= dict.fromkeys(
            ("lambda_min", "max_leverage", "bound", "bound_by", "reason", "report")
        )
        if name is not None and name == default:
            continue
        rows.append(row)
        if name is not None and not thorough and members.dimension > MOST_DESIGNED:
            row["reason"] = "not built, as it may take long on a set this large; --all builds it"
            continue
        try:
            law = members.exploration(name)
        except UnsupportedError as error:
            row["reason"] = str(error)
            continue
        default = default if name else law.name
        row |= {"name": name or law.name, "report": law.report}
        row |= {"lambda_min": law.lambda_min, "max_leverage": law.max_leverage}
        for kind, strategy in explorers.items():
            bound = _fitness(kind, attrs.evolve(strategy, exploration=row["name"]), problem)[
                "bound"
            ]
            if bound is not None and (row["bound"] is None or bound < row["bound"]):
                row |= {"bound": bound, "bound_by": kind}
    return rows
