"""Weights for a small game, by linear programming. The caller certifies whatever comes back."""

import numpy as np

from polyhedge import Floats

_SWEEPS = 10
_TOLERANCES = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}


def equilibrium(payoff: Floats) -> list[Floats] | None:
    """Optimal weights for the rows and for the columns, or None if HiGHS fails.

    The unit is a typical entry, not the range, so that a prohibitive penalty hides nothing.
    """
    centred = payoff - np.median(payoff)
    sizes = np.abs(centred[centred != 0])
    unit = max(np.quantile(sizes, 0.25, method="lower"), sizes.max() / 1e12) if len(sizes) else 1.0
    return _solved(centred / unit)


def either_side_of(level: float, payoff: Floats) -> list[Floats] | None:
    """Weights with which the rows win at least `level`, or the columns concede at most that.

    Scaling a row or a column of `payoff` − `level` keeps the sign of its value. So all are brought
    to one size (Ruiz 2001), which solves games whose entries are too unequal for `equilibrium`.
    """
    scaled = payoff - level
    factors = [np.ones(count) for count in payoff.shape]
    for _ in range(_SWEEPS):
        for factor, lines in zip(factors, (scaled, scaled.T), strict=True):
            roots = np.sqrt(np.abs(lines).max(axis=1))
            roots[roots == 0] = 1.0
            lines /= roots[:, None]
            factor /= roots
    weights = _solved(scaled)
    return weights and [weight * factor for weight, factor in zip(weights, factors, strict=True)]


def _solved(payoff: Floats) -> list[Floats] | None:
    from scipy.optimize import linprog

    height, width = payoff.shape
    result = linprog(
        np.append(np.zeros(height), -1.0),
        A_ub=np.column_stack([-payoff.T, np.ones(width)]),
        b_ub=np.zeros(width),
        A_eq=np.append(np.ones(height), 0.0)[None],
        b_eq=[1.0],
        bounds=[(0, None)] * height + [(None, None)],
        options={"maxiter": 1000 + 100 * (height + width), "presolve": False, **_TOLERANCES},
    )
    return [result.x[:-1], -result.ineqlin.marginals] if result.success else None
