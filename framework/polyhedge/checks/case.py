"""One check on one example, and what came of it."""

import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Literal
from unittest import SkipTest

import attrs

from polyhedge.checks.expect import CannotRunError, FaultError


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
    if not isinstance(error, FaultError):
        frame = traceback.extract_tb(error.__traceback__)[-1]
        place = f"{frame.name} ({Path(frame.filename).name}, line {frame.lineno})"
        message = f"{place} raised {type(error).__name__}: {message}"
    return "; ".join([message, *getattr(error, "__notes__", ())])
