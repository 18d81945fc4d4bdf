"""A set given as a list of its members."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Annotated

from polyhedge import Capability, ConfigError, DecisionSet, Label, Parameter, component
from polyhedge.labels import label_text


@component
class Members(DecisionSet):
    """Any family of subsets, each written as the labels it holds. A repeated member counts once.

    The core derives everything from the list, at O(N d) a call.
    """

    members: Annotated[
        tuple[tuple[int | str, ...], ...], Parameter("Each member, as a list of labels.")
    ]

    examples = ({"members": [["a", "b"], ["b", "c"], ["a", "c", "d"], ["d"]]},)

    def validate(self) -> None:
        if not self.labels:
            raise ConfigError([("members", "must hold at least one member that is not empty")])
        if reason := self.lacks(Capability.ENUMERATION):
            raise ConfigError([("members", reason)])

    @cached_property
    def labels(self) -> tuple[Label, ...]:
        """In order of first appearance."""
        return tuple({label_text(x): x for member in self.members for x in member}.values())

    def list_members(self) -> Iterable[Sequence[int]]:
        indices = (sorted({self.index[label] for label in member}) for member in self.members)
        return dict.fromkeys(map(tuple, indices))
