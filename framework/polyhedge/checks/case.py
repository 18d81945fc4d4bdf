"""One check on one example, and what came of it."""

import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Literal
from unittest import SkipTest

import attrs

from polyhedge.checks.expect import CannotRunError, FaultError
from polyhedge.errors import PluginError

_LIBRARIES = {*sys.stdlib_module_names, "attr", "networkx", "numba", "numpy", "polyhedge", "scipy"}


@attrs.frozen
class Outcome:
    status: Literal["passed", "failed", "not_run"]
    message: str
    """What is wrong, why it could not run, or how far a pass goes."""


@attrs.frozen(eq=False)
class Case:
    """A check that is ready to run."""

    role: str
    kind: str
    example: int | None
    """The index in `examples`; None for a check of the whole kind."""
    check: str
    _body: Callable[[], str | None] = attrs.field(repr=False)

    @property
    def name(self) -> str:
        example = "" if self.example is None else f"[{self.example}]"
        return f"{self.role}:{self.kind}{example}:{self.check}"

    def run(self) -> Outcome:
        """Whatever the plugin raises becomes a failure."""
        try:
            return Outcome("passed", self._body() or "")
        except CannotRunError as error:
            return Outcome("not_run", str(error))
        except (Exception, SystemExit) as error:
            return Outcome("failed", _explained(error))

    def verify(self) -> None:
        """For test runners: raise on a failure, and skip if the check cannot run."""
        try:
            self._body()
        except CannotRunError as error:
            raise SkipTest(str(error)) from None


def _explained(error: BaseException) -> str:
    message = str(error)
    if not isinstance(error, FaultError | PluginError):
        message = f"{_place(error)} raised {type(error).__name__}: {message}"
    return "; ".join([message, *getattr(error, "__notes__", ())])


def _place(error: BaseException) -> str:
    """The innermost line of the plugin's own, if it has one in the traceback."""
    steps = list(traceback.walk_tb(error.__traceback__))
    own = [s for s in steps if s[0].f_globals.get("__name__", "").split(".")[0] not in _LIBRARIES]
    frame, line = (own or steps)[-1]
    return f"{frame.f_code.co_name} ({Path(frame.f_code.co_filename).name}, line {line})"
