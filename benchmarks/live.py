"""The live learner, one round at a time."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import polyhedge
from benchmarks import plain
from benchmarks.problems import aarhus
from benchmarks.timing import Ratio, side_by_side

ROUNDS = 2000


def drive(learner, losses):
    position = {label: index for index, label in enumerate(learner.decision_set.labels)}
    for row in losses:
        decision = learner.ask()
        learner.tell(decision.ticket, {label: row[position[label]] for label in decision.labels})


def against_river(arms, target):
    from river import bandit

    losses = (np.random.default_rng(0).random((ROUNDS, arms)) < 0.5).astype(float).tolist()

    def ours():
        learner = polyhedge.Learner({"kind": "experts", "count": arms}, "exp3", horizon=ROUNDS)
        for row in losses:
            decision = learner.ask()
            [arm] = decision.labels
            learner.tell(decision.ticket, {arm: row[arm]})

    def theirs():
        policy, names = bandit.Exp3(gamma=0.1, seed=0), list(range(arms))
        for row in losses:
            arm = policy.pull(names)
            policy.update(arm, 1 - row[arm])

    times = np.array(side_by_side(ours, theirs)) / ROUNDS
    return Ratio(f"live `exp3`, {arms:,} arms", "river", *times, target)


def command_line_ask(path):
    command, times = [sys.executable, "-m", "polyhedge", "ask", str(path)], []
    for _ in range(6):
        began = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        times.append(time.perf_counter() - began)
    return min(times)


def measure():
    yield against_river(100, 1)
    yield against_river(1000, 5)
    if (city := aarhus()) is None:
        return
    routes, table = city
    rows = table[:ROUNDS]
    listed = rows.tolist()
    times = side_by_side(
        lambda: drive(polyhedge.Learner(routes, "thompson"), listed),
        lambda: plain.thompson(routes, rows),
    )
    yield Ratio("live `thompson`, Aarhus", "a networkx script", *np.array(times) / ROUNDS, 2)
    with tempfile.TemporaryDirectory() as folder:
        learner, path = polyhedge.Learner(routes), Path(folder) / "learner.db"
        for rounds in (0, 100_000):
            drive(learner, (listed[t % ROUNDS] for t in range(rounds)))
            learner.save(path, overwrite=True)
            work = f"`polyhedge ask`, Aarhus, {rounds:,} rounds logged"
            yield Ratio(work, "a limit of 1.5 s", command_line_ask(path), 1.5, 1)
