"""The live learner in memory, one ask and tell at a time."""

import numpy as np

import polyhedge
from benchmarks import plain
from benchmarks.peers import river_exp3
from benchmarks.problems import NO_CITY, aarhus, coins, experts, flips
from benchmarks.timing import Ratio, side_by_side, with_peer

ROUNDS = 2000


def drive(learner, rows):
    """Tell each decision its readings from the next of `rows`, which are in label order."""
    position = {label: index for index, label in enumerate(learner.decision_set.labels)}
    for row in rows:
        decision = learner.ask()
        learner.tell(decision.ticket, {label: row[position[label]] for label in decision.labels})


def against_river(arms, target):
    rows = [row.tolist() for row in flips(coins(experts(arms), "bandit", ROUNDS))]
    fewer = rows[: 100 * ROUNDS // arms]
    ours, theirs = side_by_side(
        lambda: drive(polyhedge.Learner(experts(arms), "exp3", horizon=ROUNDS), rows),
        lambda: river_exp3(fewer, arms),
        repeats=9,
    )
    return Ratio(f"Live `exp3`, {arms:,} arms", "river", ours / ROUNDS, theirs / len(fewer), target)


def routing():
    if (city := aarhus(ROUNDS)) is None:
        return NO_CITY
    routes, table = city[0].decision_set, city[1]
    rows = table.tolist()
    ours, theirs = side_by_side(
        lambda: drive(polyhedge.Learner(routes, "thompson"), rows),
        lambda: plain.thompson(routes, table, np.random.default_rng(0)),
        repeats=3,
    )
    return Ratio("Live `thompson`, Aarhus", "a networkx loop", ours / ROUNDS, theirs / ROUNDS, 2)


def measure():
    yield from with_peer("river", lambda: [against_river(100, 1), against_river(1000, 5)])
    yield routing()
