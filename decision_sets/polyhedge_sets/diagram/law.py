"""The Gibbs law over a diagram's paths, by weight pushing."""

from collections.abc import Iterable

import numpy as np

from polyhedge import Floats, GibbsLaw, UnsupportedError
from polyhedge.sets.base import MOST_MATRIX_SIDE
from polyhedge_sets.diagram import kernels
from polyhedge_sets.diagram.diagram import Diagram

MOST_KEPT = 16_000_000
"""A law keeps this many arc probabilities. A larger batch works out each run's when needed."""
MOST_PAIR_STEPS = 4_000_000_000
MOST_PAIR_CELLS = 50_000_000


def why_no_second_moments(diagram: Diagram) -> str | None:
    """Second moments take arcs times d steps a run, and d numbers for each node in waiting."""
    if diagram.dimension > MOST_MATRIX_SIDE:
        return f"it has {diagram.dimension:,} coordinates, past the limit of {MOST_MATRIX_SIDE:,}"
    if diagram.arcs * diagram.dimension > MOST_PAIR_STEPS:
        return (
            f"its diagram's {diagram.arcs:,} arcs times {diagram.dimension:,} coordinates "
            f"pass the limit of {MOST_PAIR_STEPS:,} steps for second moments"
        )
    cells = diagram.slots[1] * diagram.dimension
    if cells > MOST_PAIR_CELLS:
        return f"second moments would hold {cells:,} numbers, past the limit of {MOST_PAIR_CELLS:,}"
    return None


class DiagramLaw(GibbsLaw):
    """Exact at any spread of θ. A run costs O(arcs), or O(arcs · d) for second moments."""

    def __init__(self, diagram: Diagram, log_weights: Floats) -> None:
        self._diagram = diagram
        self._arcs = diagram.starts, diagram.heads, diagram.labels
        self._shape = runs, _ = log_weights.shape
        self._log_partition = np.empty(runs)
        self._kept = None
        if runs == 1 or runs * len(diagram.heads) <= MOST_KEPT:
            self._kept = ((slice(None), self._chances(log_weights, self._log_partition)),)
        else:
            self._log_weights = log_weights.copy()
        self._has_partition = self._kept is not None

    def _chances(self, log_weights: Floats, log_partition: Floats) -> Floats:
        chances = np.empty((len(log_weights), len(self._diagram.heads)))
        kernels.backward(*self._arcs, log_weights, chances, log_partition)
        return chances

    def _run_by_run(self) -> Iterable[tuple[slice, Floats]]:
        for run in range(self._shape[0]):
            rows = slice(run, run + 1)
            yield rows, self._chances(self._log_weights[rows], self._log_partition[rows])
        self._has_partition = True

    @property
    def uniforms_needed(self) -> int:
        return max(1, self._diagram.forks)

    def draw(self, uniforms: Floats) -> Floats:
        if uniforms.shape[0] != self._shape[0] or uniforms.shape[1] < self._diagram.forks:
            raise ValueError(f"a draw takes {self.uniforms_needed} uniforms for each run")
        members, uniforms = np.zeros(self._shape), np.ascontiguousarray(uniforms)
        for rows, chances in self._kept or self._run_by_run():
            kernels.walk(*self._arcs, chances, uniforms[rows], members[rows])
        return members

    def marginals(self) -> Floats:
        marginals = np.zeros(self._shape)
        for rows, chances in self._kept or self._run_by_run():
            kernels.forward(*self._arcs, chances, marginals[rows])
        return marginals

    def second_moment(self) -> Floats:
        if reason := why_no_second_moments(self._diagram):
            raise UnsupportedError(reason)
        moments = np.zeros((*self._shape, self._shape[1]))
        for rows, chances in self._kept or self._run_by_run():
            kernels.pairs(*self._arcs, *self._diagram.slots, chances, moments[rows])
        return moments

    @property
    def log_partition(self) -> Floats:
        if not self._has_partition:
            for _ in self._run_by_run():
                pass
        return self._log_partition
