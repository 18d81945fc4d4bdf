"""Ranking the strategies of one problem by paired differences in regret."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from polyhedge.arrays import Floats

CONFIDENCE = 0.95


def critical_value(runs: int, comparisons: int = 1) -> float:
    """How many standard errors a two-sided Student interval reaches; NaN for a single run."""
    from scipy.special import stdtrit

    return float(stdtrit(runs - 1, 1 - (1 - CONFIDENCE) / (2 * comparisons)))


def rank(regrets: Sequence[Floats], rounding: float = 0.0) -> list[dict[str, Any]]:
    """`rank` and `versus_best` for each strategy, from its final regret in each run.

    Run i gives every strategy the same luck, so differences are taken run by run. The best is
    picked after seeing the data, so the intervals are widened to hold for all pairs at once
    (Bonferroni). Going down by mean, a strategy shares the rank of the first of its group unless
    their interval lies wholly above `rounding`. One run has no intervals, and so no ranks.
    """
    runs, count = len(regrets[0]), len(regrets)
    reach = critical_value(runs, max(1, count * (count - 1) // 2))

    def interval(index: int, other: int) -> dict[str, Any]:
        differences = regrets[index] - regrets[other]
        mean = float(differences.mean())
        if runs == 1:
            return {"mean": mean, "low": None, "high": None, "tie": None}
        half = reach * float(differences.std(ddof=1)) / runs**0.5
        return {
            "mean": mean,
            "low": mean - half,
            "high": mean + half,
            "tie": mean - half <= rounding,
        }

    order = np.argsort([regret.mean() for regret in regrets], kind="stable").tolist()
    found: list[dict[str, Any]] = [{} for _ in order]
    head = 0
    for place, index in enumerate(order):
        if not interval(index, order[head])["tie"]:
            head = place
        found[index] = {
            "rank": head + 1 if runs > 1 else None,
            "versus_best": interval(index, order[0]) if place else None,
        }
    return found
