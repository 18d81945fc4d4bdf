"""An exception as one line that a person can act on."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from polyhedge.errors import PolyhedgeError


def cause(error: BaseException) -> str:
    """The message of an expected error; for any other, also its type and where it was raised."""
    if isinstance(error, PolyhedgeError):
        return "; ".join(str(error).splitlines())
    frames = traceback.extract_tb(error.__traceback__)
    text = " ".join(f"{type(error).__name__}: {error}".split()).rstrip(":")[:1000]
    if not frames:
        return text
    return f"{text} (in {frames[-1].name}, {Path(frames[-1].filename).name}:{frames[-1].lineno})"


@contextmanager
def interruptible() -> Iterator[None]:
    """Keeps Ctrl-C what it is. In a kernel that returns a tuple, numba makes it a SystemError."""
    try:
        yield
    except SystemError as error:
        root: BaseException = error
        while isinstance(root, SystemError) and root.__cause__:
            root = root.__cause__
        if isinstance(root, Exception):
            raise
        raise root from None
