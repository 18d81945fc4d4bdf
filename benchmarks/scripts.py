"""The game loop, per round and run, beside the plain numpy and networkx loops of plain.py."""

import numpy as np

from benchmarks import plain
from benchmarks.problems import (
    COMBAND,
    GRID_5,
    GRID_10,
    MATCHINGS,
    NO_CITY,
    RATE,
    RUNS,
    SHARE,
    TREES,
    aarhus,
    coins,
    flips,
    real_loop,
)
from benchmarks.timing import Ratio, side_by_side

ROUNDS = 2000
LAWS = {
    "5×5 grid": (GRID_5, plain.listed_law),
    "trees of K_10": (TREES, plain.tree_law),
    "matchings, m = 6": (MATCHINGS, plain.listed_law),
}


def _per_round(problem, strategy, script, rounds):
    ours, theirs = side_by_side(real_loop(problem, strategy), script, repeats=3)
    return ours / (problem.rounds * RUNS), theirs / rounds


def comband(name):
    decision_set, law_of = LAWS[name]
    problem, rng = coins(decision_set, "bandit", ROUNDS // 2), np.random.default_rng(0)
    members, rounds = problem.decision_set, problem.rounds

    def script():
        plain.comband(members, law_of(members), flips(problem), rng, RATE, SHARE)

    times = _per_round(problem, COMBAND, script, rounds)
    return Ratio(f"`comband`, {name}", "a numpy loop", *times, 20)


def fpl():
    problem, rng = coins(GRID_10, "full", ROUNDS), np.random.default_rng(0)
    strategy = {"kind": "fpl", "learning_rate": RATE}

    def script():
        plain.fpl(problem.decision_set, flips(problem), rng, RATE)

    times = _per_round(problem, strategy, script, ROUNDS)
    return Ratio("`fpl`, 10×10 grid", "a networkx loop", *times, 20)


def comb_ucb():
    problem = coins(GRID_10, "semi_bandit", ROUNDS)

    def script():
        plain.comb_ucb(problem.decision_set, flips(problem))

    times = _per_round(problem, "comb_ucb", script, ROUNDS)
    return Ratio("`comb_ucb`, 10×10 grid", "a networkx loop", *times, 20)


def thompson():
    if (city := aarhus(ROUNDS)) is None:
        return NO_CITY
    problem, table = city

    def script():
        plain.thompson(problem.decision_set, table, np.random.default_rng(0))

    times = _per_round(problem, "thompson", script, ROUNDS)
    return Ratio("`thompson`, Aarhus", "a networkx loop", *times, 15)


def measure():
    yield from map(comband, LAWS)
    yield fpl()
    yield comb_ucb()
    yield thompson()
