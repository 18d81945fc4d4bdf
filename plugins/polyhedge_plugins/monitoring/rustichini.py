"""What can be promised when signals do not identify the outcomes (Rustichini 1999).

All that signals show of an outcome distribution q is Δ = T q. Each function here takes Δ as any q
that gives it, and solves one linear programme over the distributions that look the same.
"""

import numpy as np
from numpy.typing import ArrayLike

from polyhedge import Floats
from polyhedge_plugins.monitoring.game import MatrixGame
from polyhedge_plugins.monitoring.programmes import best_margin


def worst_case(game: MatrixGame, play: ArrayLike, outcomes: ArrayLike) -> tuple[float, Floats]:
    """ρ(p, Δ) = max {pᵀΛq : T q = Δ} for the mixed action p, and a q that attains it."""
    return _highest_floor(game, (np.asarray(play) @ game.loss)[None], np.asarray(outcomes))


def target(game: MatrixGame, outcomes: ArrayLike) -> float:
    """ρ*(Δ) = min_p ρ(p, Δ): the least loss a round that anyone who knew Δ could be sure of."""
    return _highest_floor(game, game.loss, np.asarray(outcomes))[0]


def nearest_outcomes(game: MatrixGame, estimate: Floats) -> Floats:
    """The distribution q that minimises |T q − estimate|², for an (actions, signals) estimate.

    With A = T − estimate·1ᵀ, the x ≥ 0 that minimises |A x|² + (Σx − 1)² is a multiple of that q.
    """
    from scipy.optimize import nnls

    width = len(game.outcomes)
    rows = np.vstack([(game.chances - estimate[:, :, None]).reshape(-1, width), np.ones(width)])
    weights: Floats = nnls(rows, np.append(np.zeros(len(rows) - 1), 1.0), maxiter=50 * width)[0]
    return weights / float(weights.sum())


def _highest_floor(game: MatrixGame, rows: Floats, outcomes: Floats) -> tuple[float, Floats]:
    basis = game.cells.basis
    if len(basis) < len(outcomes):
        low, high = game.loss_range
        alike = basis - (basis @ outcomes)[:, None]
        outcomes = best_margin((rows - low) / (high - low), zero=alike)[1]
    return float((rows @ outcomes).min()), outcomes
