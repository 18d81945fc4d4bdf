"""Giving up on a figure that takes too long to work out."""

import contextlib
import inspect
import signal
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import TypeVar

from polyhedge.harness.causes import interruptible

T = TypeVar("T")

_TICK = 0.05
_GRACE = 0.25
"""Seconds that any step gets, so that quick figures survive a slow one before them."""
_PAID_ONCE = {"importlib", "numba", "llvmlite"}
"""Imports and compilation are not counted, nor is it safe to break into them."""
_AFTER_KERNELS = "numba.core.serialize"
"""Except in this module, where a signal that came during a kernel is handled."""


class _TooSlow(BaseException):
    """Like KeyboardInterrupt, it passes through code that catches errors."""


class Patience:
    """CPU seconds shared by several steps, none of which may take more than half of what is left.

    A step is broken off between two calls of compiled code, as Ctrl-C would. With None for
    `seconds`, outside the main thread, or on a system with no interval timer, all steps finish.
    """

    def __init__(self, seconds: float | None) -> None:
        self._left = seconds

    def attempt(self, step: Callable[[], T]) -> T | None:
        """The result of `step`, or None if it was broken off."""
        timed = (
            hasattr(signal, "setitimer") and threading.current_thread() is threading.main_thread()
        )
        if self._left is None or not timed:
            with interruptible():
                return step()
        allowed, spent, last = max(_GRACE, self._left / 2), 0.0, time.process_time()
        working = True

        def tick(_: int, frame: FrameType | None) -> None:
            nonlocal allowed, spent, last
            before, last = last, time.process_time()
            if working and not _is_paid_once(frame, outermost):
                spent += last - before
                if spent > allowed:
                    allowed = spent + 1.0  # for cleaning up, before it is told again
                    raise _TooSlow

        outermost = inspect.currentframe()
        handler = signal.signal(signal.SIGPROF, tick)
        try:
            with contextlib.suppress(_TooSlow), interruptible():
                signal.setitimer(signal.ITIMER_PROF, _TICK, _TICK)
                try:
                    return step()
                finally:
                    working = False
            return None
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
            signal.signal(signal.SIGPROF, handler)
            self._left -= spent


def _is_paid_once(frame: FrameType | None, outermost: FrameType | None) -> bool:
    while frame is not None and frame is not outermost:
        module = str(frame.f_globals.get("__name__"))
        if module.partition(".")[0] in _PAID_ONCE and module != _AFTER_KERNELS:
            return True
        frame = frame.f_back
    return False
