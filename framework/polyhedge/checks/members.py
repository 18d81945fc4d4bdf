"""A set under test, with the members that its answers are compared against."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from polyhedge.arrays import Floats, Ints
from polyhedge.checks.expect import CannotRunError, FaultError, expect_array, shown, untouched
from polyhedge.checks.subject import Subject, Trace
from polyhedge.randomness import Draws
from polyhedge.sets.base import DecisionSet
from polyhedge.sets.capability import Capability
from polyhedge.sets.hull import Entropy

MOST_BRUTE_FORCE = 12
"""Up to this many coordinates, the oracle is asked about every 0/1 vector."""


def all_vectors(dimension: int) -> Floats:
    return (np.arange(2**dimension)[:, None] >> np.arange(dimension) & 1).astype(np.float64)


def claims(capability: Capability) -> Callable[["SetSubject"], bool]:
    return lambda subject: subject.component.has(capability)


class SetSubject(Subject[DecisionSet]):
    """The reference is the set's own list of members, or else what its oracle can reach.

    Nothing outside a set says what its members are meant to be, so the checks show that its
    methods agree with that reference, and each pass says which one it was.
    """

    def ask(self, costs: Floats) -> Floats:
        """The oracle's answers, which must be well formed."""
        with untouched("argmin", costs=costs):
            answers = self.component.argmin(costs)
        expect_array(answers, costs.shape, "the result of argmin")
        if not np.isin(answers, (0, 1)).all():
            raise FaultError("argmin must return 0/1 vectors")
        return answers

    @property
    def listed(self) -> bool:
        return self.component.has(Capability.ENUMERATION)

    @property
    def signed(self) -> bool:
        return self.component.has(Capability.SIGNED_COSTS)

    @property
    def complete(self) -> bool:
        """Whether `known` is the whole set. Only negative costs can single out every member."""
        return self.listed or (self.signed and self.component.dimension <= MOST_BRUTE_FORCE)

    @cached_property
    def known(self) -> Floats:
        """The members that could be found."""
        if self.listed:
            return self.component.member_matrix
        dimension = self.component.dimension
        if dimension <= MOST_BRUTE_FORCE:
            wishes = all_vectors(dimension)
        else:
            wishes = np.random.default_rng(0).random((256, dimension))
        return np.unique(self.ask(1 - (1 + self.signed) * wishes) + 0.0, axis=0)

    @property
    def members(self) -> Floats:
        """All members."""
        if not self.complete:
            raise CannotRunError(
                "its members cannot be enumerated; write `list_members`, or give an example of at "
                f"most {MOST_BRUTE_FORCE} coordinates whose oracle takes negative costs"
            )
        return self.known

    @property
    def reference(self) -> str | None:
        """The remark that goes with a pass."""
        return None if self.listed else "self-consistency only: the members came from its oracle"

    @cached_property
    def places(self) -> dict[bytes, int]:
        return {row.tobytes(): place for place, row in enumerate(self.members != 0)}

    def find(self, rows: Floats, who: str) -> Ints:
        """The index among `members` of each of the rows, which `who` gave."""
        expect_array(rows, (len(rows), self.component.dimension), f"the result of {who}")
        places = np.array([self.places.get(row.tobytes(), -1) for row in rows != 0])
        strangers = (places < 0) | (rows != self.members[places]).any(axis=1)
        if strangers.any():
            raise FaultError(f"{who} gave {shown(rows[strangers][0])}, which is not a member")
        return places

    def trace(self, component: DecisionSet, runs: Sequence[int]) -> Trace:
        draws, dimension = Draws(0, runs, block=256), component.dimension
        costs = [draws.uniform(dimension) for _ in range(4)]
        costs += [*np.round(costs), np.zeros((len(runs), dimension))]  # with ties
        trace = {
            "labels": np.array([repr(component.labels)] * len(runs)),
            "oracle's answers": np.stack([component.argmin(each) for each in costs], axis=1),
        }
        weights = draws.normal(dimension) * (1.0 + 20.0 * np.array(runs))[:, None]
        if component.has(Capability.GIBBS_DRAWS):
            law = component.law(weights)
            samples = [law.draw(draws.uniform(law.uniforms_needed)) for _ in range(4)]
            trace["Gibbs draws"] = np.stack(samples, axis=1)
        if component.has(Capability.GIBBS_MARGINALS):
            law = component.law(weights)
            trace |= {"marginals": law.marginals(), "log partitions": law.log_partition}
        if component.has(Capability.SECOND_MOMENTS):
            trace["second moments"] = component.law(weights).second_moment()
        if component.has(Capability.EXPLORATION):
            exploration = component.exploration()
            trace["exploration's draws"] = exploration.draw(
                draws.uniform(exploration.uniforms_needed)
            )
        if component.has(Capability.PROJECTION) and not component.hull.refuses(Entropy()):
            hull = component.hull
            found = hull.project(Entropy(), weights)
            drawn = hull.draw(found.point, draws.uniform(hull.uniforms_needed), found.warm)[0]
            trace |= {"projections": found.point, "hull's draws": drawn}
        return trace
