"""`python -m benchmarks.default_strategy [TABLE ...]` prints the tables of docs/choosing.md."""

import sys

import numpy as np

from benchmarks import varied_problems
from benchmarks.problems import real_loop
from polyhedge import UnsupportedError
from polyhedge.config.build import build
from polyhedge.game.problem import Problem

RIVALS = {
    "semi_bandit": ("auto", "thompson", "greedy", "comb_ucb", "hedge"),
    "bandit": ("auto", "linear_thompson", "comband"),
    "full": ("auto", "ada_fpl", "follow_the_leader", "hedge"),
}
SHOWN_BRIEFLY = (
    *("Bernoulli, grid", "uneven costs, trees", "phases, grid", "late bloomer, matchings"),
    *("switching, grid", "leader trap, grid", "last action charged, matchings"),
    "Seattle, matchings",
)


def record(name, table, strategy, runs, feedback="semi_bandit"):
    problem = build(Problem, table | {"name": name, "feedback": feedback, "measures": []})
    return real_loop(problem, strategy, runs)()


def regrets(*game):
    """Each run's pseudo-regret where the means are known, and its regret otherwise."""
    played = record(*game)
    return (played.regret if played.pseudo_regret is None else played.pseudo_regret)[:, -1]


def cost_ratios(trips, strategy):
    """One run's cost over the best fixed route's, for each trip."""
    records = (record(name, table, strategy, 1) for name, table in trips.items())
    return np.array([r.loss[0, -1] / (r.loss[0, -1] - r.regret[0, -1]) for r in records])


def _row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def _head(first, kinds):
    _row(first, *(f"`{kind}`" for kind in kinds))
    _row("---", *["--:"] * len(kinds))


def published():
    _head("Pseudo-regret", RIVALS["semi_bandit"])
    for name, table in varied_problems.five_of_ten().items():
        found = (regrets(name, table, kind, 64) for kind in RIVALS["semi_bandit"])
        _row(name, *(f"{r.mean():,.0f} ± {r.std(ddof=1) / len(r) ** 0.5:.0f}" for r in found))


def city():
    if not (trips := varied_problems.aarhus_trips()):
        return print("Aarhus needs POLYHEDGE_DATA; see docs/data.md.")
    nominal = {"kind": "fixed", "costs": "DURATION_IN_SEC"}
    ratios = [cost_ratios(trips, kind) for kind in ("auto", "thompson", "greedy", nominal)]
    _head("Cost over the best fixed route", ("auto", "thompson", "greedy", "fixed"))
    for name, summary in (("Best", np.min), ("Median", np.median), ("Worst", np.max)):
        _row(name, *(f"{summary(each):.4f}" for each in ratios))
    return None


def varied(feedback):
    _head("Regret", RIVALS[feedback])
    for name, table in (varied_problems.simulated() | varied_problems.seattle()).items():
        if feedback != "semi_bandit" and name not in SHOWN_BRIEFLY:
            continue
        cells = []
        for kind in RIVALS[feedback]:
            try:
                cells.append(f"{regrets(name, table, kind, 16, feedback).mean():,.0f}")
            except UnsupportedError:
                cells.append("no range")
        _row(name, *cells)


if __name__ == "__main__":
    for table in sys.argv[1:] or ("published", "city", *RIVALS):
        print(f"\n{table}\n")
        varied(table) if table in RIVALS else {"published": published, "city": city}[table]()
