"""Keeping unanswered tickets from looking free."""

import copy
from collections.abc import Callable
from typing import Any

import attrs

from polyhedge.live.ledger import Ledger
from polyhedge.protocols.strategy import Proposal


@attrs.define
class Overdue:
    """A provisional copy of the strategy's state, in which overdue tickets count as absent.

    A ticket is overdue once a later one has been settled. An importance-weighted method would take
    its silence for a loss of zero, and drift towards whatever goes unreported. Decisions are
    therefore drawn from the copy, while the true state waits for the answer. Tickets never
    answered cost one update each; an overdue answer has the copy made again at the next ask.
    """

    state: Any = None
    covered: int = 0
    """The copy stands in for every open ticket before this one."""
    latest: int = 0
    """The highest ticket settled."""

    def settled(self, ticket: int) -> None:
        if ticket > self.latest:
            self.latest = ticket
        elif ticket < self.covered:
            self.state, self.covered = None, 0

    def catch_up(self, ledger: Ledger, true: Any, absent: Callable[[Any, Proposal], None]) -> None:
        """Have `absent` charge the copy for each ticket that has fallen overdue."""
        for ticket in ledger.open_between(self.covered, self.latest):
            if self.state is None:
                self.state = copy.deepcopy(true)
            if (proposal := ledger[ticket].proposal) is not None:
                absent(self.state, proposal)
        self.covered = self.latest
