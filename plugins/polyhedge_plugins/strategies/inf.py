"""Implicitly normalised forecasters: mirror descent on a set of single arms."""

from typing import Annotated, Literal

from polyhedge import Capability, Needs, Parameter, Reveals, Setting, component
from polyhedge.sets.hull import Entropy, Polynomial, Potential
from polyhedge_plugins.strategies.mirror_descent import Exponent
from polyhedge_plugins.strategies.parts.mirror import HullDescent, MirrorDescent

_ARMS = Needs((Reveals.SEMI_BANDIT,), (Capability.SINGLE_CHOICE, Capability.PROJECTION))


@component
class Inf(MirrorDescent):
    """INF: play arm i with probability ψ(c - η L̂_i), where c makes the probabilities sum to 1.

    The polynomial ψ(z) = (-z)^-q has regret at most 2√(2 n N) at q = 2, the best possible order.
    The exponential is Exp3 with no mixing, at √(2 n N ln N). Each round costs O(N).
    """

    potential: Annotated[Literal["polynomial", "exponential"], Parameter("ψ.")] = "polynomial"
    exponent: Exponent = 2.0

    examples = ({}, {"potential": "exponential"})

    def make_potential(self) -> Potential:
        return Polynomial(self.exponent) if self.potential == "polynomial" else Entropy()

    def needs(self) -> Needs:
        return _ARMS


@component
class TsallisInf(HullDescent):
    """Tsallis-INF: play arm i with probability t/(L̂_i - c)² in round t. It needs no horizon.

    The regret is at most 4√(n N) on any fixed sequence, and grows only logarithmically when the
    losses are stochastic with one best arm (Zimmert and Seldin). Each round costs O(N).
    """

    def make_potential(self) -> Potential:
        return Polynomial(2)

    def tuning(self, setting: Setting) -> tuple[None, None]:
        return None, None

    def needs(self) -> Needs:
        return _ARMS
