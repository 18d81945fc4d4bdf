"""The errors a user can cause, and the wording they share."""

import bisect
import difflib
from collections.abc import Iterable, Sequence

_MOST_COMPARED = 4_000
"""Among more names than this, only a wrong one's alphabetical neighbours are suggested."""


class PolyhedgeError(Exception):
    """Base of every error caused by the user's input."""


class InputError(PolyhedgeError, ValueError):
    """A value, a file or a piece of feedback is wrong."""


class UnsupportedError(PolyhedgeError):
    """The request is well formed but cannot be done: past a limit, or a capability is missing."""


class PluginError(PolyhedgeError):
    """A plugin failed to load, clashes with another, or broke its contract."""


class ConfigError(InputError):
    """Every fault found in a config, as (key, cause) pairs."""

    def __init__(self, faults: Sequence[tuple[str, str]]) -> None:
        super().__init__(tuple(faults))
        self.faults = tuple(faults)

    def __str__(self) -> str:
        return "\n".join(f"{key}: {cause}" if key else cause for key, cause in self.faults)


def listing(items: Iterable[object], most: int = 12) -> str:
    """The first `most` items, comma-separated, and how many were left out."""
    texts = [str(item) for item in items]
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def suggestion(wrong: object, known: Iterable[object], most: int = 30) -> str:
    """A clause to end an error with: the nearest known name, or else the names there are."""
    names = {str(name).casefold(): str(name) for name in known}
    text, ordered = str(wrong).casefold(), sorted(names)
    start = max(0, bisect.bisect(ordered, text) - _MOST_COMPARED // 2)
    near = difflib.get_close_matches(text, ordered[start : start + _MOST_COMPARED], n=1)
    if near:
        return f"did you mean {names[near[0]]!r}?"
    return f"the choices are {listing(names.values(), most)}" if names else "there are none"
