"""Keeping unanswered tickets from looking free."""

import copy
from collections.abc import Callable
from typing import Any

import attrs

from polyhedge.live.ledger import Ledger
from polyhedge.protocols.strategy import Proposal

LEAST_PATIENCE = 10


@attrs.define
class Overdue:
    """A provisional copy of the strategy's state, in which overdue tickets count as absent.

    An importance-weighted method would take a ticket's silence for a loss of zero, and an
    optimistic one would play what it has never read for ever. Decisions are therefore drawn from
    the copy, while the true state waits for the answer. Tickets never answered cost one update
    each; an overdue answer has the copy made again at the next ask.
    """

    state: Any = None
    covered: int = 0
    """The copy stands in for every open ticket up to this one."""
    latest: int = 0
    """The highest ticket settled."""

    def settled(self, ticket: int) -> None:
        self.latest = max(self.latest, ticket)
        if ticket <= self.covered:
            self.state, self.covered = None, 0

    def catch_up(
        self, ledger: Ledger, wait: int, true: Any, absent: Callable[[Any, Proposal], None]
    ) -> None:
        """Have `absent` charge the copy for each ticket that has fallen overdue.

        That is once a later one has been settled, or once it has waited far longer than the last
        answer did, which was for `wait` asks. A steady delay so makes no ticket overdue.
        """
        due = max(self.covered, self.latest, ledger.issued - LEAST_PATIENCE - 2 * wait)
        for ticket in ledger.open_between(self.covered, due + 1):
            if self.state is None:
                self.state = copy.deepcopy(true)
            if (proposal := ledger[ticket].proposal) is not None:
                absent(self.state, proposal)
        self.covered = due
