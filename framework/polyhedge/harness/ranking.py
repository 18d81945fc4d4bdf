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
    (Bonferroni). A rank is one more than the number of strategies that are better beyond doubt,
    their interval lying wholly above `rounding`; so two of equal rank are always a tie. One run
    has no intervals, and so no ranks.
    """
    table = np.array(regrets)
    count, runs = table.shape
    best = int(table.mean(axis=1).argmin())
    behind = table - table[best]
    means = behind.mean(axis=1)
    centred = behind - means[:, None]
    squares = np.vecdot(centred, centred)
    reach = (
        critical_value(runs, max(1, count * (count - 1) // 2)) / max(1, runs * (runs - 1)) ** 0.5
    )
    found = []
    for index, mean in enumerate(means.tolist()):
        spreads = np.maximum(squares + squares[index] - 2 * centred @ centred[index], 0)
        halves = reach * np.sqrt(spreads)
        beaten, half = mean - means - halves > rounding, float(halves[best])
        versus: dict[str, Any] = {"mean": mean, "low": None, "high": None, "tie": None}
        if runs > 1:
            versus |= {"low": mean - half, "high": mean + half, "tie": not beaten[best]}
        place = 1 + int(beaten.sum()) if runs > 1 else None
        found.append({"rank": place, "versus_best": None if index == best else versus})
    return found
