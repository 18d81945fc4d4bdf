"""Several games played at once."""

from functools import cached_property
from typing import Annotated

from polyhedge import ConfigError, Floats, Label, Parameter, component
from polyhedge_sets.diagram import Diagram
from polyhedge_sets.diagram.groups import MOST_COORDINATES, GroupSet, chain


@component
class ParallelGames(GroupSet):
    """One action in each of several games, labelled (game, action) from 0.

    The oracle, a draw and the marginals each cost O(d). A tie goes to the lowest action.
    """

    games: Annotated[int, Parameter("The number of games.", minimum=1, maximum=MOST_COORDINATES)]
    actions: Annotated[
        int | tuple[int, ...],
        Parameter("The number of actions in every game, or a list with one per game.", minimum=1),
    ]

    examples = ({"games": 2, "actions": 3}, {"games": 3, "actions": [2, 1, 3]})

    def validate(self) -> None:
        if len(self.sizes) != self.games:
            cause = f"must have a number for each of the {self.games} games, not {len(self.sizes)}"
            raise ConfigError([("actions", cause)])
        if self.dimension > MOST_COORDINATES:
            cause = f"come to {self.dimension:,} in all, past the limit of {MOST_COORDINATES:,}"
            raise ConfigError([("actions", cause)])

    @cached_property
    def sizes(self) -> tuple[int, ...]:
        if isinstance(self.actions, int):
            return (self.actions,) * self.games
        return tuple(self.actions)

    @cached_property
    def labels(self) -> tuple[Label, ...]:
        return tuple((game, each) for game, size in enumerate(self.sizes) for each in range(size))

    @cached_property
    def diagram(self) -> Diagram:
        return chain(self.sizes)

    def argmin(self, costs: Floats) -> Floats:
        return self.diagram.argmin(costs)
