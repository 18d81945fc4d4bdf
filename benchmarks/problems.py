"""The problems that several benchmarks share."""

import os
import tomllib
from functools import cache
from itertools import islice
from pathlib import Path

import numpy as np

from polyhedge.config.build import build
from polyhedge.config.context import Context
from polyhedge.game.problem import Problem

EXAMPLES = Path(__file__).parent.parent / "examples"


@cache
def aarhus_problem():
    """The city of examples/aarhus.toml, or None without the data."""
    if not os.environ.get("POLYHEDGE_DATA"):
        return None
    [problem] = tomllib.loads((EXAMPLES / "aarhus.toml").read_text())["problem"]
    return build(Problem, problem, Context(EXAMPLES))


def aarhus():
    """(the routes, the travel times as an array), or None without the data."""
    if (problem := aarhus_problem()) is None:
        return None
    from polyhedge import Draws

    rounds = islice(problem.stream(Draws(0), None), problem.rounds)
    return problem.decision_set, np.array([each.losses[0] for each in rounds])
