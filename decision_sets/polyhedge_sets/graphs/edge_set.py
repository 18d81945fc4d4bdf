"""What the sets whose coordinates are a graph's edges have in common."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property

from polyhedge import DecisionSet, Floats, Label
from polyhedge.labels import label_text
from polyhedge.sets.drawing import Drawing
from polyhedge_sets.graphs.graph import Graph


class EdgeSet(DecisionSet):
    """Every edge of `network` is a coordinate, even one that no member uses."""

    @property
    @abstractmethod
    def network(self) -> Graph:
        """The user's graph, or the one that the parameters stand for."""

    @cached_property
    def labels(self) -> tuple[Label, ...]:
        return self.network.labels

    def aliases(self) -> Sequence[tuple[Label, int]]:
        if self.network.directed:
            return ()
        return [
            ((label[1], label[0], *label[2:]), index)
            for index, label in enumerate(self.labels)
            if isinstance(label, tuple)
        ]

    def attribute(self, name: str) -> Floats:
        return self.network.numbers(name)

    def drawing(self) -> Drawing:
        graph = self.network
        names = tuple(map(label_text, graph.nodes))
        return Drawing(names, graph.tails, graph.heads, graph.directed, graph.positions)
