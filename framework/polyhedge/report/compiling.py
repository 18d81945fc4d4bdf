"""Noticing that a first compilation is taking long."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from numba.core import event


class _Watch(event.Listener):  # type: ignore[misc]
    """Sums the time in compiler passes. A kernel loaded from the cache runs none."""

    def __init__(self, announce: Callable[[], None], patience: float) -> None:
        self._announce: Callable[[], None] | None = announce
        self._left = patience
        self._began: list[float] = []

    def on_start(self, _: object) -> None:
        self._began.append(time.monotonic())

    def on_end(self, _: object) -> None:
        if self._began:  # passes nest, and only the innermost is counted
            self._left -= time.monotonic() - self._began[-1]
            self._began.clear()
        if self._left <= 0 and self._announce:
            announce, self._announce = self._announce, None
            announce()


@contextmanager
def on_slow_compilation(announce: Callable[[], None], patience: float = 0.7) -> Iterator[None]:
    """Call `announce` once, as soon as compiling has taken `patience` seconds in all."""
    with event.install_listener("numba:run_pass", _Watch(announce, patience)):
        yield
