"""Laws made of other laws: a batch too large to hold at once, and draws by a separate method."""

from collections.abc import Callable, Iterator
from functools import cached_property

import attrs
import numpy as np

from polyhedge import Floats, GibbsLaw

MOST_CELLS = 2**23
"""A batch of laws keeps at most this many numbers, 64 MB, unless a single run needs more."""

LawMaker = Callable[[Floats], GibbsLaw]


def within_memory(make: LawMaker, cells_per_run: int, log_weights: Floats) -> GibbsLaw:
    """`make(log_weights)`, or if that is too large, the same law taken a few runs at a time."""
    runs = max(1, MOST_CELLS // max(1, cells_per_run))
    return make(log_weights) if len(log_weights) <= runs else _Piecewise(make, log_weights, runs)


class _Piecewise(GibbsLaw):
    """Keeps no tables, and so builds them again for each question."""

    def __init__(self, make: LawMaker, log_weights: Floats, runs: int) -> None:
        self._make = make
        self._log_weights = log_weights.copy()
        self._pieces = [slice(start, start + runs) for start in range(0, len(log_weights), runs)]

    def _laws(self) -> Iterator[GibbsLaw]:
        return (self._make(self._log_weights[piece]) for piece in self._pieces)

    @cached_property
    def uniforms_needed(self) -> int:
        return self._make(self._log_weights[:0]).uniforms_needed

    def draw(self, uniforms: Floats) -> Floats:
        pairs = zip(self._laws(), self._pieces, strict=True)
        return np.concatenate([law.draw(uniforms[piece]) for law, piece in pairs])

    def marginals(self) -> Floats:
        return np.concatenate([law.marginals() for law in self._laws()])

    def second_moment(self) -> Floats:
        runs, dimension = self._log_weights.shape
        moments = np.empty((runs, dimension, dimension))
        for law, piece in zip(self._laws(), self._pieces, strict=True):
            moments[piece] = law.second_moment()
        return moments

    @cached_property
    def log_partition(self) -> Floats:
        return np.concatenate([law.log_partition for law in self._laws()])


@attrs.frozen(eq=False, slots=False)
class SampledLaw(GibbsLaw):
    """Draws by `sampler(log_weights, uniforms)`. The `exact` law is built only for its moments."""

    sampler: Callable[[Floats, Floats], Floats]
    uniforms: int
    exact: LawMaker
    log_weights: Floats = attrs.field(converter=np.copy)

    @cached_property
    def _exact(self) -> GibbsLaw:
        return self.exact(self.log_weights)

    @property
    def uniforms_needed(self) -> int:
        return self.uniforms

    def draw(self, uniforms: Floats) -> Floats:
        return self.sampler(self.log_weights, uniforms)

    def marginals(self) -> Floats:
        return self._exact.marginals()

    def second_moment(self) -> Floats:
        return self._exact.second_moment()

    @property
    def log_partition(self) -> Floats:
        return self._exact.log_partition
