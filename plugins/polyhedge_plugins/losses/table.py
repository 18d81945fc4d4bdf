"""Replaying recorded losses."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal

import attrs
import numpy as np

from polyhedge import (
    DecisionSet,
    Draws,
    Feedback,
    Floats,
    History,
    InputError,
    Losses,
    LossSource,
    Parameter,
    Round,
    component,
)
from polyhedge.config.context import Context
from polyhedge.errors import listing
from polyhedge.files.input_files import InputFiles
from polyhedge.labels import label_text


@attrs.frozen(eq=False)
class Values:
    """A table held in Python: a data frame, or an array with its columns in label order."""

    config_phrase: ClassVar[str] = "an array, a list of rows or a data frame"

    content: Any

    @classmethod
    def from_config(cls, value: Any, context: Context) -> "Values":
        if isinstance(value, Mapping) and set(value) == {"columns", "data"}:
            import pandas as pd

            return cls(pd.DataFrame(value["data"], index=value["columns"], dtype=object).T)
        if hasattr(value, "iloc") and value.ndim == 2:
            return cls(value.copy())
        try:
            array = np.ma.filled(np.ma.array(value, dtype=np.float64, copy=True), np.nan)
        except (TypeError, ValueError, OverflowError):
            array = np.empty(0)
        if array.ndim != 2 or not array.size:
            raise InputError(f"must be {cls.config_phrase}, with a row of numbers for each round")
        return cls(array)

    def to_config(self) -> Any:
        if isinstance(self.content, np.ndarray):
            return np.where(np.isnan(self.content), None, self.content)
        from polyhedge.files.tables import frame_table

        table = frame_table(self.content, "values")
        return {"columns": table.columns, "data": [array.to_pylist() for array in table.arrays]}

    def frame(self, decision_set: DecisionSet) -> Any:
        if not isinstance(self.content, np.ndarray):
            return self.content
        import pandas as pd

        if self.content.shape[1] != decision_set.dimension:
            raise InputError(
                f"the array has {self.content.shape[1]} columns, "
                f"but the set has {decision_set.dimension} coordinates"
            )
        return pd.DataFrame(self.content, columns=list(map(label_text, decision_set.labels)))


@component
class Table(LossSource):
    """Replays recorded losses, from wide or long tables in files or in memory.

    Every run sees the same rounds. The range runs from zero, or the least value if that is
    negative, to the greatest. The whole table is held in memory, at eight bytes a cell.
    """

    file: Annotated[
        Values | InputFiles | None, Parameter("CSV, gzip or Parquet: a file, a glob or a list.")
    ] = None
    values: Annotated[
        Values | None, Parameter("In place of a file: rows in label order, or a data frame.")
    ] = None
    time: Annotated[
        str | None, Parameter("The column of dates or numbers that orders the rounds.")
    ] = None
    item: Annotated[
        str | tuple[str, ...] | None,
        Parameter("In a long table, the column of labels, or the columns of an edge's ends."),
    ] = None
    value: Annotated[str | None, Parameter("In a long table, the column of losses.")] = None
    missing: Annotated[
        tuple[float | str, ...], Parameter("Numbers and texts that, like a blank, mean no reading.")
    ] = ()
    fill: Annotated[
        Literal["previous"] | None,
        Parameter("Fills a gap with the reading before, or at the start with the next."),
    ] = None
    ignore: Annotated[
        bool | tuple[str | int, ...],
        Parameter("Columns or items to leave out; true leaves out all that are not labels."),
    ] = False
    repeats: Annotated[
        Literal["first", "last", "mean"] | None,
        Parameter("What to keep of different readings for one label at one time."),
    ] = None
    decimal: Annotated[
        Literal[".", ","] | None, Parameter("The decimal mark, where the file leaves it open.")
    ] = None
    dates: Annotated[
        Literal["day_first", "month_first", "year_first"] | None,
        Parameter("How to read a date like 01/02/2024, where the file leaves it open."),
    ] = None

    examples = ({"values": [[0.2, 0.7], [0.9, 0.4], [0.1, 0.6]]},)

    def validate(self) -> None:
        if (self.file is None) == (self.values is None):
            raise InputError("needs either file or values")

    def bind(self, decision_set: DecisionSet, feedback: Feedback, horizon: int | None) -> Losses:
        replay = _Replay(self, decision_set)
        losses, filled = replay.table
        low, high = float(losses.min()), float(losses.max())
        return Losses(
            replay,
            (min(low, 0.0), high if high > min(low, 0.0) else 0.0 if low < 0 else 1.0),
            length=len(losses),
            notes={"rounds": len(losses), "cells": losses.size, "filled_cells": filled},
            extremes=(low, high),
        )

    def readings(self, decision_set: DecisionSet) -> Floats:
        """(rounds, d), with NaN in the gaps that `fill` is to close."""
        from polyhedge.files.readings import read_readings
        from polyhedge.files.tables import frame_table

        source = self.values or self.file
        return read_readings(
            decision_set,
            [frame_table(source.frame(decision_set), "values", self.decimal)]
            if isinstance(source, Values)
            else source or (),
            time=self.time,
            item=self.item,
            value=self.value,
            missing=self.missing,
            gaps=self.fill is not None,
            ignore=self.ignore if isinstance(self.ignore, bool) else list(map(str, self.ignore)),
            repeats=self.repeats,
            decimal=self.decimal,
            dates=self.dates,
        )


@attrs.frozen(eq=False, slots=False)
class _Replay:
    """The rounds of a table. Pickled, it holds the numbers once: as read, or as given in Python."""

    source: Table
    decision_set: DecisionSet

    @cached_property
    def table(self) -> tuple[Floats, int]:
        """The losses, and how many of them were filled in."""
        losses = self.source.readings(self.decision_set)
        gaps = np.isnan(losses)
        if never := [self.decision_set.labels[i] for i in np.flatnonzero(gaps.all(axis=0))]:
            raise InputError(f"there is no reading at all for {listing(map(label_text, never))}")
        losses[0] = losses[gaps.argmin(axis=0), np.arange(losses.shape[1])]
        for row in (np.flatnonzero(gaps[1:].any(axis=1)) + 1).tolist():
            np.copyto(losses[row], losses[row - 1], where=gaps[row])
        return losses, int(gaps.sum())

    def __call__(self, draws: Draws, history: History) -> Iterator[Round]:
        return map(Round, self.table[0][:, None])

    def __getstate__(self) -> dict[str, Any]:
        in_memory = isinstance(self.source.values or self.source.file, Values)
        return {key: kept for key, kept in vars(self).items() if not (in_memory and key == "table")}
