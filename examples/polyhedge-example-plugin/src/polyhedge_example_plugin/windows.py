from functools import cached_property
from typing import Annotated

import numpy as np

import polyhedge as ph


@ph.component
class Windows(ph.DecisionSet):
    """Consecutive slots of a day; a window may run past midnight."""

    slots: Annotated[int, ph.Parameter("Slots in a day.", minimum=2, maximum=1440)]
    length: Annotated[int, ph.Parameter("Slots in a window.", minimum=1)]

    examples = ({"slots": 6, "length": 2}, {"slots": 5, "length": 3})

    def validate(self):
        if self.length >= self.slots:
            raise ph.ConfigError([("length", f"must be below slots, which is {self.slots}")])

    @cached_property
    def labels(self):
        return tuple(range(self.slots))

    def list_members(self):
        for start in range(self.slots):
            yield [(start + k) % self.slots for k in range(self.length)]

    def argmin(self, costs):
        totals = sum(np.roll(costs, -k, axis=1) for k in range(self.length))
        since_start = (np.arange(self.slots) - totals.argmin(axis=1)[:, None]) % self.slots
        return np.where(since_start < self.length, 1.0, 0.0)
