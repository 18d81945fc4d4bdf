"""Rounding breaks the many ties in a design, and rounding depends on the number of threads."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any


@cache
def _controller() -> Any:
    from threadpoolctl import ThreadpoolController

    import_module("scipy.linalg")  # it brings its own BLAS, which must be loaded to be found
    return ThreadpoolController()


@contextmanager
def one_thread() -> Iterator[None]:
    """Keep linear algebra on one thread, so that every process builds the same design."""
    with _controller().limit(limits=1, user_api="blas"):
        yield
