"""The convex hull as inequalities, in coordinates in which it has an interior."""

import attrs
import numpy as np

from polyhedge.arrays import Floats

_ZERO = 1e-9


@attrs.frozen(eq=False)
class Facets:
    """conv(S) = {origin + basis z : normals z <= slacks}, with z = 0 strictly inside."""

    origin: Floats
    """(d,)."""
    basis: Floats
    """(d, k), orthonormal columns that span the hull's directions."""
    normals: Floats
    """(θ, k), unit rows."""
    slacks: Floats
    """(θ,), positive."""

    @classmethod
    def around(
        cls, origin: Floats, equalities: Floats, normals: Floats, limits: Floats
    ) -> "Facets":
        """From `equalities (x - origin) = 0` and `normals x <= limits`, all in d coordinates.

        `origin` lies in the relative interior, so an inequality tight there is an equality.
        """
        slacks = limits - normals @ origin
        fixed = np.vstack([equalities, normals[slacks <= _ZERO], np.zeros(len(origin))])
        _, values, directions = np.linalg.svd(fixed)
        basis = np.ascontiguousarray(directions[(values > _ZERO).sum() :].T)
        return cls.within(origin, basis, normals @ basis, slacks)

    @classmethod
    def within(cls, origin: Floats, basis: Floats, normals: Floats, slacks: Floats) -> "Facets":
        """From `normals z <= slacks`, less the inequalities that are empty or repeated."""
        lengths = np.linalg.norm(normals, axis=1)
        real = lengths > _ZERO
        rows = np.column_stack([normals, slacks])[real] / lengths[real, None]
        rows = rows[np.sort(np.unique(rows.round(8) + 0.0, axis=0, return_index=True)[1])]
        return cls(origin, basis, rows[:, :-1].copy(), rows[:, -1].copy())
