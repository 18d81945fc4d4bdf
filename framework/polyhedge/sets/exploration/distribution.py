"""What every exploration distribution offers."""

from collections.abc import Callable, Mapping
from typing import Any

import attrs

from polyhedge.arrays import Floats


@attrs.frozen(eq=False)
class Exploration:
    """A distribution μ over members whose support spans the set."""

    name: str
    second_moment: Floats
    """M = E[V Vᵀ], (d, d). Its diagonal holds the marginals."""
    lambda_min: float
    """The smallest non-zero eigenvalue of M."""
    max_leverage: float
    """G = max_v vᵀ M⁺ v, or a proved upper bound on it."""
    uniforms_needed: int
    draw: Callable[[Floats], Floats]
    """Turns (runs, uniforms_needed) uniforms into (runs, d) members."""
    report: Mapping[str, Any] = attrs.field(factory=dict)
    """What the construction reached, as JSON values."""
