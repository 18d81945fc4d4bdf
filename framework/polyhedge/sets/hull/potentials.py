"""Legendre potentials F(x) = Σ f(x_i), at learning rate 1."""

import ctypes
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, TypeVar

import attrs

from polyhedge.errors import PluginError

Result = TypeVar("Result")

_Callback = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_int64, ctypes.c_double)


class Potential(ABC):
    """A potential given by ψ = (f')⁻¹, which maps a dual coordinate z to a probability x.

    ψ must be positive, increasing and convex, and take every value in (0, 2]. Write the three
    methods in plain Python on single numbers: compiled projections call back into them.
    """

    @abstractmethod
    def primal(self, dual: float) -> float:
        """x = ψ(z)."""

    @abstractmethod
    def slope(self, dual: float) -> float:
        """ψ'(z), which is 1/f''(x)."""

    @abstractmethod
    def dual(self, primal: float) -> float:
        """z = f'(x), the inverse of ψ."""

    def radius(self, dimension: int, size: int, equal_sizes: bool) -> float | None:
        """D >= max F - min F on any hull whose members hold at most `size` ones, if known."""
        return None

    def variance(self, dimension: int, size: int, full: bool) -> float | None:
        """V >= Σ 1/f''(x_i) (full feedback) or Σ 1/(x_i f''(x_i)) on such a hull, if known."""
        return None

    def growth(self, rise: float) -> float | None:
        """A bound on ψ'(z + rise)/ψ'(z) wherever ψ(z) <= 1, if known. Negative losses need it."""
        return None

    def run(self, routine: Callable[..., Result], *arguments: Any) -> Result:
        """Call a kernel whose first argument is this potential's `link.Form`."""
        methods = (self.primal, self.slope, self.dual)
        raised: list[BaseException] = []

        def evaluate(which: int, value: float) -> float:
            try:
                return math.nan if raised else float(methods[which](value))
            except BaseException as error:  # nothing can be raised through compiled code
                raised.append(error)
                return math.nan

        callback = _Callback(evaluate)
        result = routine((0.0, ctypes.cast(callback, ctypes.c_void_p).value), *arguments)
        if not raised:
            return result
        if not isinstance(raised[0], Exception):
            raise raised[0]
        raise PluginError(f"the potential {type(self).__name__} raised {raised[0]!r}") from raised[
            0
        ]


@attrs.frozen
class _Compiled(Potential):
    """A potential whose formulas are in `link`, so that no call leaves compiled code."""

    @property
    @abstractmethod
    def _form(self) -> tuple[float, int]: ...

    def primal(self, dual: float) -> float:
        from polyhedge.sets.hull.link import to_primal

        return to_primal(self._form, float(dual))[0]

    def slope(self, dual: float) -> float:
        from polyhedge.sets.hull.link import to_primal

        return to_primal(self._form, float(dual))[1]

    def dual(self, primal: float) -> float:
        from polyhedge.sets.hull.link import to_dual

        return to_dual(self._form, float(primal))

    def run(self, routine: Callable[..., Result], *arguments: Any) -> Result:
        return routine(self._form, *arguments)


@attrs.frozen
class Entropy(_Compiled):
    """f(x) = x ln x - x, so ψ(z) = exp(z)."""

    @property
    def _form(self) -> tuple[float, int]:
        return 0.0, 0

    def radius(self, dimension: int, size: int, equal_sizes: bool) -> float:
        return size * math.log(dimension / size) if equal_sizes else dimension

    def variance(self, dimension: int, size: int, full: bool) -> float:
        return size if full else dimension

    def growth(self, rise: float) -> float | None:
        return math.exp(rise) if rise < 1 else None


@attrs.frozen
class Polynomial(_Compiled):
    """f(x) = -q x^(1 - 1/q) / (q - 1), so ψ(z) = (-z)^-q. The exponent q is above 1."""

    exponent: float = attrs.field(default=2.0, converter=float, validator=attrs.validators.gt(1))

    @property
    def _form(self) -> tuple[float, int]:
        return self.exponent, 0

    def radius(self, dimension: int, size: int, equal_sizes: bool) -> float:
        q = self.exponent
        return q / (q - 1) * size * math.pow(dimension / size, 1 / q)

    def variance(self, dimension: int, size: int, full: bool) -> float:
        return self.exponent * dimension * math.pow(size / dimension, 1 / self.exponent)

    def growth(self, rise: float) -> float | None:
        return math.pow(1 - rise, -1 - self.exponent) if rise < 0.5 else None
