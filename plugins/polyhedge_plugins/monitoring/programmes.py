"""Linear programmes over outcome distributions, solved by OR-Tools' GLOP."""

from typing import Any

import numpy as np

from polyhedge import Floats, UnsupportedError

MARGIN = 1e-9
"""A margin counts as positive above this, on rows whose largest entry is 1."""

_SETTINGS = (
    "use_preprocessing: false use_scaling: false "
    "primal_feasibility_tolerance: 1e-10 dual_feasibility_tolerance: 1e-10",
    "use_preprocessing: false use_scaling: false use_dual_simplex: true",
    "",
)
"""Tried in turn: tight tolerances can cycle on rows that nearly coincide."""


def best_margin(
    raised: Floats, nonnegative: Floats | None = None, zero: Floats | None = None
) -> tuple[float, Floats]:
    """The largest ε ≤ 1, and a distribution q, with `raised` q ≥ ε.

    q also obeys `nonnegative` q ≥ 0 and `zero` q = 0, which some distribution must satisfy.
    Entries should be of order 1.
    """
    from ortools.linear_solver.python import model_builder_helper as glop
    from scipy.sparse import csr_matrix

    width = raised.shape[1]
    rest = [np.empty((0, width)) if rows is None else rows for rows in (nonnegative, zero)]
    rows = np.vstack([raised, *rest, np.ones(width)])
    rows[np.abs(rows) < 1e-13] = 0.0  # GLOP's scaling would magnify rounding errors
    margin_column = np.where(np.arange(len(rows)) < len(raised), -1.0, 0.0)
    lower = np.append(np.zeros(len(rows) - 1), 1.0)
    upper = np.where(np.arange(len(rows)) < len(raised) + len(rest[0]), np.inf, lower)
    model: Any = glop.ModelBuilderHelper()
    model.fill_model_from_sparse_data(
        np.append(np.zeros(width), -np.inf),
        np.ones(width + 1),
        np.append(np.zeros(width), 1.0),
        lower,
        upper,
        csr_matrix(np.column_stack([rows, margin_column])),
    )
    model.set_maximize(True)
    for settings in _SETTINGS:
        solver = glop.ModelSolverHelper("glop")
        limit = 1000 + 50 * sum(rows.shape)
        solver.set_solver_specific_parameters(f"{settings} max_number_of_iterations: {limit}")
        solver.solve(model)
        if solver.status() == glop.SolveStatus.OPTIMAL:
            break
    else:
        raise UnsupportedError(
            f"a linear programme of this game ended as {solver.status().name}; "
            "its entries may differ by too many orders of magnitude"
        )
    solution = solver.variable_values()
    return float(solution[-1]), solution[:-1]


def row_basis(matrix: Floats) -> Floats:
    """Orthonormal rows that span the rows of `matrix`."""
    _, values, rows = np.linalg.svd(matrix, full_matrices=False)
    basis: Floats = rows[values > MARGIN * values[0]]
    return basis
