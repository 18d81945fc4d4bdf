"""The decision set: a family of 0/1 vectors over labelled coordinates."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from polyhedge.arrays import Floats
from polyhedge.errors import InputError, PluginError, UnsupportedError, listing
from polyhedge.labels import Label, LabelIndex, by_label, label_text
from polyhedge.parameters import Component
from polyhedge.sets.capability import GIBBS, Capability
from polyhedge.sets.drawing import Drawing
from polyhedge.sets.enumerated import EnumeratedLaw, cheapest
from polyhedge.sets.gibbs import Gibbs, GibbsLaw

if TYPE_CHECKING:
    from polyhedge.sets.exploration import Exploration, Span
    from polyhedge.sets.hull import Facets, Hull

MOST_MEMBERS = 200_000
MOST_MEMBER_CELLS = 20_000_000
"""Enumeration stops at this many members, or at this many members times coordinates."""
MOST_MATRIX_SIDE = 3_000
"""Nothing that holds a d by d matrix is offered past this many coordinates."""

PerCoordinate: TypeAlias = str | tuple[float, ...] | Mapping[str, float]
"""A parameter with a number per coordinate: an attribute's name, a list, or a table by label."""


class DecisionSet(Component, ABC):
    """An immutable set S ⊂ {0,1}^d that knows nothing of losses.

    A subclass gives `labels` and at least one of `argmin` and `list_members`. It may add `law`,
    `hull` and `facets`, and overrides `lacks` where these have limits. The core derives the rest.
    The methods it implements are batched and trust their input, C-contiguous float64 arrays shaped
    (runs, d), which they must not change; `minimize` and `gibbs` are the checked doors to them.
    """

    default_exploration: ClassVar[str | None] = None
    """The μ to use when a strategy names none; None picks uniform if it can, else a spanner."""

    # What a subclass supplies.

    @property
    @abstractmethod
    def labels(self) -> tuple[Label, ...]:
        """The coordinates' names, in their fixed order. Make it a `cached_property`."""

    @property
    def signed_costs(self) -> bool:
        """Write `signed_costs = False` if `argmin` is right on non-negative costs only.

        A set that takes negative costs by some much slower method says False here, and claims
        `SIGNED_COSTS` in `lacks`; strategies that have the choice then keep costs non-negative.
        """
        return True

    def list_members(self) -> Iterable[Sequence[int]]:
        """Yield each member once, lazily, as the indices of its coordinates."""
        raise UnsupportedError("this set cannot list its members")

    def argmin(self, costs: Floats) -> Floats:
        """The linear oracle: a member of least cost for each row, with a fixed rule for ties."""
        try:
            return cheapest(self.member_matrix, costs)
        except UnsupportedError as error:
            name = type(self).__name__
            raise UnsupportedError(f"{name} has no `argmin` of its own, and {error}") from None

    def certified_argmin(self, costs: Floats) -> tuple[Floats, Floats]:
        """`argmin`, and for each row how far above the optimum it may be: 0 if proved optimal."""
        return self.argmin(costs), np.zeros(len(costs))

    def law(self, log_weights: Floats) -> GibbsLaw:
        """The laws q(v) ∝ exp(θ·v), one for each row θ."""
        return EnumeratedLaw(self.member_matrix, log_weights)

    @cached_property
    def hull(self) -> "Hull":
        """Projection onto the convex hull, and decomposition."""
        from polyhedge.sets.hull import enumerated_hull

        return enumerated_hull(self)

    @cached_property
    def facets(self) -> "Facets":
        """The convex hull as inequalities."""
        from polyhedge.sets.hull import enumerated_facets

        return enumerated_facets(self)

    def lacks(self, capability: Capability) -> str | None:
        """Why this instance does not have `capability`, or None if it does."""
        if (
            capability in (Capability.SECOND_MOMENTS, Capability.EXPLORATION, Capability.FACETS)
            and self.dimension > MOST_MATRIX_SIDE
        ):
            return f"it has {self.dimension:,} coordinates, past the limit of {MOST_MATRIX_SIDE:,}"
        if capability is Capability.SIGNED_COSTS:
            return None if self.signed_costs else "its oracle takes non-negative costs only"
        if capability is Capability.ENUMERATION:
            return self._enumeration if isinstance(self._enumeration, str) else None
        if capability in GIBBS:
            return None if self._overrides("law") else self.lacks(Capability.ENUMERATION)
        if capability is Capability.EXPLORATION:
            if self.has(Capability.SECOND_MOMENTS):
                return None
            return self.lacks(Capability.SIGNED_COSTS)
        if capability is Capability.SINGLE_CHOICE:
            return None if self._single_choice else "its members are not all the single items"
        if self._overrides("hull" if capability is Capability.PROJECTION else "facets"):
            return None
        from polyhedge.sets.hull import why_not_enumerated

        return why_not_enumerated(self, capability)

    def aliases(self) -> Sequence[tuple[Label, int]]:
        """Other names of coordinates, such as (v, u) for an undirected edge (u, v)."""
        return ()

    def attribute(self, name: str) -> Floats:
        """A number per coordinate that came with the set, such as each edge's length."""
        raise InputError(f"unknown attribute {name!r}; this set has no attributes")

    def member_labels(self, member: Floats) -> tuple[Label, ...]:
        """The labels of one member; routes and tours give them in travel order."""
        return tuple(self.labels[index] for index in member.nonzero()[0].tolist())

    @cached_property
    def log_prior(self) -> Floats:
        """Exponential weights start from q(v) ∝ exp(log_prior·v). `gibbs` does not add it."""
        return np.zeros(self.dimension)

    @property
    def approximations(self) -> tuple[str, ...]:
        """A sentence for each thing the user asked to have approximated. Results repeat them."""
        return ()

    @property
    def why_unplayable(self) -> str | None:
        """Why the oracle cannot be called round after round, and what would work; or None."""
        return None

    def describe(self) -> dict[str, Any]:
        """Facts of its own for `polyhedge describe`, as JSON values."""
        return {}

    def drawing(self) -> Drawing | None:
        """The graph behind the coordinates, if there is one."""
        return None

    # What the core derives. A subclass overrides any it knows in closed form.

    @cached_property
    def dimension(self) -> int:
        """d, the number of coordinates."""
        return len(self.labels)

    @cached_property
    def index(self) -> LabelIndex:
        """`index[label]` is that label's coordinate."""
        return LabelIndex(self.labels, self.aliases())

    @cached_property
    def count(self) -> int | None:
        """N, the number of members, or None where it cannot be counted exactly."""
        return len(self.member_matrix) if self.has(Capability.ENUMERATION) else None

    @cached_property
    def log_count(self) -> float:
        """ln N, or an upper bound on it where N is not known."""
        if self.count is not None:
            return math.log(self.count)
        if self.has(Capability.GIBBS_MARGINALS):
            return float(self.law(np.zeros((1, self.dimension))).log_partition[0])
        return min(self.dimension * math.log(2), self.max_size * math.log(self.dimension + 1))

    @cached_property
    def prior_penalty(self) -> float:
        """The largest -ln prior(v), which takes the place of ln N in bounds."""
        if not self.log_prior.any():
            return self.log_count
        prior = self.log_prior[None]
        return float(self.law(prior).log_partition[0] - self.argmin(prior)[0] @ prior[0])

    @cached_property
    def min_size(self) -> int:
        """The fewest ones in a member, or a lower bound if the oracle stopped early."""
        members, gaps = self.certified_argmin(np.ones((1, self.dimension)))
        return max(0, math.ceil(members.sum() - gaps[0] - 1e-9))

    @cached_property
    def max_size(self) -> int:
        """s, the most ones in a member, or an upper bound if the oracle cannot find it."""
        if not self.has(Capability.SIGNED_COSTS):
            return self.dimension
        members, gaps = self.certified_argmin(np.full((1, self.dimension), -1.0))
        return min(self.dimension, math.floor(members.sum() + gaps[0] + 1e-9))

    @cached_property
    def span(self) -> "Span":
        """The linear span of the members."""
        from polyhedge.sets.exploration import span_of

        self.require(Capability.EXPLORATION)
        return span_of(self)

    @cached_property
    def rank(self) -> int:
        """r, the dimension of the span."""
        return self.span.rank

    def exploration(self, name: str | None = None) -> "Exploration":
        """μ: "uniform", "spanner", "e_optimal" or "g_optimal"; None gives the set's default."""
        from polyhedge.sets.exploration import build_exploration

        if not isinstance(name, str | None):
            raise InputError(f"an exploration is given by its name, not as {name!r:.80}")
        if name not in self._explorations:
            self.require(Capability.EXPLORATION)
            self._explorations[name] = build_exploration(self, name)
        return self._explorations[name]

    @property
    def member_matrix(self) -> Floats:
        """All members as the rows of an (N, d) array."""
        if isinstance(self._enumeration, str):
            raise UnsupportedError(f"cannot list the members: {self._enumeration}")
        return self._enumeration

    def has(self, capability: Capability) -> bool:
        return self.lacks(capability) is None

    @property
    def capabilities(self) -> frozenset[Capability]:
        return frozenset(filter(self.has, Capability))

    def require(self, capability: Capability) -> None:
        """Raise `UnsupportedError`, naming the strategies that still work, if it is lacking."""
        reason = self.lacks(capability)
        if reason is not None:
            from polyhedge.game.compatibility import strategies_for_set

            raise UnsupportedError(
                f"this needs {capability.phrase}, which the set lacks: {reason}. "
                f"Strategies that work on it: {listing(strategies_for_set(self), 40) or 'none'}"
            )

    def contains(self, vector: ArrayLike) -> bool:
        """Whether a 0/1 vector is a member.

        With signed costs one oracle call settles it. With non-negative costs the call assumes that
        no member lies inside another, as holds for paths.
        """
        point = self._batch(vector, "vector")
        if not np.isin(point, (0, 1)).all():
            return False
        costs = 1 - (2 if self.has(Capability.SIGNED_COSTS) else 1) * point
        return bool((self.argmin(costs) == point).all())

    def minimize(self, costs: ArrayLike) -> Floats:
        """A member of least total cost: (d,) or (runs, d) costs give 0/1 of the same shape."""
        batch = self._batch(costs, "costs")
        if (batch < 0).any():
            self.require(Capability.SIGNED_COSTS)
        return self.argmin(batch).reshape(np.shape(costs))

    def gibbs(self, log_weights: ArrayLike) -> Gibbs:
        """The law q(v) ∝ exp(log_weights·v), for (d,) or (runs, d) log weights."""
        batch = self._batch(log_weights, "log_weights")
        self.require(Capability.GIBBS_DRAWS)
        runs = len(batch) if np.ndim(log_weights) == 2 else None
        return Gibbs(self.law(batch), runs, self.require)

    def vector(self, values: PerCoordinate | Mapping[Any, float] | ArrayLike) -> Floats:
        """A number per coordinate, from an attribute's name, a list, or a mapping by label."""
        if isinstance(values, str):
            return self.attribute(values)
        if isinstance(values, Mapping):
            given = {self.index[label]: value for label, value in values.items()}
            if len(given) < len(values):
                [(twice, _)] = Counter(self.index[label] for label in values).most_common(1)
                raise InputError(f"{label_text(self.labels[twice])} is given twice")
            absent = [label_text(name) for i, name in enumerate(self.labels) if i not in given]
            if absent:
                raise InputError(f"no value is given for {listing(absent)}")
            values = [given[index] for index in range(self.dimension)]
        batch = self._batch(values, "values")
        if len(batch) != 1:
            raise InputError(f"values must be one row of numbers, not {len(batch)}")
        return batch.reshape(self.dimension)

    def _batch(self, values: ArrayLike, name: str) -> Floats:
        named = by_label(values)
        if named is not values and any(self.index.find(label) is not None for label in named):
            values = self.vector(named)
        try:
            batch = np.array(values, dtype=np.float64, order="C")
        except (TypeError, ValueError, OverflowError) as error:
            raise InputError(f"{name} must be an array of numbers: {error}") from None
        if batch.ndim not in (1, 2) or batch.shape[-1] != self.dimension:
            raise InputError(
                f"{name} must have one number for each of the set's {self.dimension} coordinates, "
                f"but the shape is {batch.shape}"
            )
        batch = np.atleast_2d(batch)
        if not np.isfinite(batch).all():
            run, index = np.argwhere(~np.isfinite(batch))[0]
            label = label_text(self.labels[index])
            raise InputError(f"{name} must be finite, but {label} has {batch[run, index]}")
        return batch

    def _overrides(self, name: str) -> bool:
        return getattr(type(self), name) is not getattr(DecisionSet, name)

    @cached_property
    def _explorations(self) -> "dict[str | None, Exploration]":
        return {}

    @cached_property
    def _single_choice(self) -> bool:
        if not self.min_size == 1 == self.max_size:
            return False
        if self._overrides("count"):
            return self.count == self.dimension
        return all(self.contains(np.arange(self.dimension) == i) for i in range(self.dimension))

    @cached_property
    def _enumeration(self) -> Floats | str:
        """The member matrix, or why there is none."""
        most = min(MOST_MEMBERS, MOST_MEMBER_CELLS // max(1, self.dimension))
        too_many = f"it has more than the {most:,} members that can be listed"
        try:
            if self._overrides("count") and (self.count is None or self.count > most):
                return too_many
            members = list(islice(self.list_members(), most + 1))
        except UnsupportedError as error:
            return str(error)
        if len(members) > most:
            return too_many
        if not members:
            raise InputError("the set has no members")
        matrix = np.zeros((len(members), self.dimension))
        for row, indices in zip(matrix, members, strict=True):
            try:
                row[list(indices)] = 1.0
            except (IndexError, TypeError):
                raise PluginError(
                    "list_members must give each member as indices into `labels`, from 0 to "
                    f"{self.dimension - 1}, not {indices!r:.80}"
                ) from None
        return matrix
