"""Tickets and their life cycle: open, then told or abandoned."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal, Protocol

import attrs

from polyhedge.errors import InputError
from polyhedge.labels import Label, label_text
from polyhedge.live.answers import Answer
from polyhedge.protocols.strategy import Proposal

if TYPE_CHECKING:
    import pandas as pd


@attrs.define
class Entry:
    """One decision and what became of it. Times are seconds since 1970, UTC."""

    ticket: int
    labels: tuple[Label, ...]
    unavailable: tuple[Label, ...]
    asked_at: float
    proposal: Proposal | None
    """Kept while the ticket is open."""
    status: Literal["open", "told", "abandoned"] = "open"
    answer: Answer | None = None
    settled_at: float | None = None


class Archive(Protocol):
    """Entries that are read only when they are needed."""

    def entries(self, ticket: int | None = None) -> Iterable[Entry]:
        """The entry of `ticket`, or all of them."""


@attrs.define
class Ledger:
    """Every ticket issued. They count up from 1."""

    issued: int = 0
    open: set[int] = attrs.field(factory=set)
    held: dict[int, Entry] = attrs.field(factory=dict)
    archive: Archive | None = None

    def add(self, entry: Entry) -> None:
        self.issued = entry.ticket
        self.held[entry.ticket] = entry
        self.open.add(entry.ticket)

    def __getitem__(self, ticket: int) -> Entry:
        whole = type(ticket) is int or (hasattr(ticket, "__index__") and ticket is not True)
        if not (whole and 1 <= ticket <= self.issued):
            issued = f"the tickets are 1 to {self.issued}" if self.issued else "none was issued yet"
            raise InputError(f"unknown ticket {ticket!r}; {issued}")
        if ticket not in self.held and self.archive is not None:
            self.held[ticket] = next(iter(self.archive.entries(int(ticket))))
        return self.held[ticket]

    def open_between(self, after: int, before: int) -> list[int]:
        """The open tickets strictly between two, in order."""
        if before - after < len(self.open):
            return [ticket for ticket in range(after + 1, before) if ticket in self.open]
        return sorted(ticket for ticket in self.open if after < ticket < before)

    def everything(self) -> list[Entry]:
        if self.archive is not None:
            self.held = {entry.ticket: entry for entry in self.archive.entries()} | self.held
        return [self.held[ticket] for ticket in range(1, self.issued + 1)]


def log_table(entries: Iterable[Entry]) -> "pd.DataFrame":
    """A row for each label that was played, read or closed in each decision."""
    import pandas as pd

    rows = []
    for entry in entries:
        answer = entry.answer
        readings = answer if isinstance(answer, dict) else {}
        steps = {label: step for step, label in enumerate(entry.labels, start=1)}
        head = (entry.ticket, entry.status, entry.asked_at, entry.settled_at)
        tail = (
            answer if isinstance(answer, float) else None,
            answer if isinstance(answer, str) else None,
        )
        closed = set(entry.unavailable)
        for label in dict.fromkeys((*entry.labels, *readings, *entry.unavailable)) or [""]:
            about = (label_text(label), steps.get(label), label in closed, readings.get(label))
            rows.append((*head, *about, *tail))
    columns = "ticket status asked_at settled_at label step unavailable value total signal"
    frame = pd.DataFrame(rows, columns=columns.split())
    for name in ("asked_at", "settled_at"):
        frame[name] = pd.to_datetime(frame[name].astype(float), unit="s", utc=True).dt.round("ms")
    return frame.astype({"step": "Int64", "value": float, "total": float, "signal": "string"})
