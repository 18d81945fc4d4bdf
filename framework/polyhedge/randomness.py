"""Named random streams, one per run, drawn in lock-step."""

import hashlib
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from polyhedge.arrays import Floats

BLOCK = 4096
_UNIFORM, _NORMAL, _FREE = range(3)


def _words(name: str) -> list[int]:
    digest = hashlib.sha256(name.encode()).digest()
    return [int.from_bytes(digest[start : start + 4], "little") for start in (0, 4)]


class _Buffer:
    """Numbers drawn ahead, so that a round costs no call per run."""

    def __init__(self, generators: list[np.random.Generator], method: str, block: int) -> None:
        self.generators = generators
        self._method = method
        self._block = block
        self._ahead = np.empty((len(generators), 0))
        self._used = 0
        self._only: Callable[[tuple[int, int]], Floats] | None = None
        if not block and len(generators) == 1:
            self._only = getattr(generators[0], method)

    def take(self, count: int) -> Floats:
        if self._only is not None:
            return self._only((1, count))
        left = self._ahead.shape[1] - self._used
        if count > left:
            ahead = np.empty((len(self.generators), max(1, self._block // count) * count))
            if left:
                ahead[:, :left] = self._ahead[:, self._used :]
            for generator, row in zip(self.generators, ahead, strict=True):
                getattr(generator, self._method)(out=row[left:])
            self._ahead, self._used = ahead, 0
        self._used += count
        return self._ahead[:, self._used - count : self._used].copy()


class Draws:
    """The randomness of one role (the losses, the strategy, ...) in a batch of runs.

    A stream is named by seed, problem, run and role, so what a run receives does not depend on
    the other runs in its batch, provided that *how many* numbers are asked of `uniform` and
    `normal` does not depend on the runs' states. Where it would, use `generators`.
    """

    def __init__(
        self,
        seed: int,
        runs: Sequence[int] = (0,),
        problem: str = "",
        role: str = "strategy",
        block: int = BLOCK,
    ) -> None:
        self.runs = len(runs)
        self._seed = seed
        self._keys = [(run, *_words(problem), *_words(role)) for run in runs]
        self._block = block

    def _stream(self, kind: int) -> list[np.random.Generator]:
        sequences = (np.random.SeedSequence(self._seed, spawn_key=(*k, kind)) for k in self._keys)
        return [np.random.Generator(np.random.SFC64(sequence)) for sequence in sequences]

    @cached_property
    def _uniforms(self) -> _Buffer:
        return _Buffer(self._stream(_UNIFORM), "random", self._block)

    @cached_property
    def _normals(self) -> _Buffer:
        return _Buffer(self._stream(_NORMAL), "standard_normal", self._block)

    @cached_property
    def generators(self) -> list[np.random.Generator]:
        """A generator of its own for each run, for draws whose number varies by run."""
        return self._stream(_FREE)

    def uniform(self, count: int) -> Floats:
        """A fresh (runs, count) array of uniforms on [0, 1)."""
        return self._uniforms.take(count)

    def normal(self, count: int) -> Floats:
        """A fresh (runs, count) array of standard normals."""
        return self._normals.take(count)

    def _bit_generators(self) -> list[Any]:
        if self._block:
            raise RuntimeError("only streams made with block=0 have a position")
        streams = (*self._uniforms.generators, *self._normals.generators, *self.generators)
        return [stream.bit_generator for stream in streams]

    @property
    def position(self) -> list[list[int]]:
        """Where the streams stand. Needs `block=0`, which gives the same numbers unbuffered."""
        states = (bits.state for bits in self._bit_generators())
        return [[*s["state"]["state"].tolist(), s["has_uint32"], s["uinteger"]] for s in states]

    @position.setter
    def position(self, saved: list[list[int]]) -> None:
        for bits, (*words, has_half, half) in zip(self._bit_generators(), saved, strict=True):
            core = {"state": np.array(words, dtype=np.uint64)}
            bits.state = bits.state | {"state": core, "has_uint32": has_half, "uinteger": half}
