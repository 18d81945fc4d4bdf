"""Timing two things side by side.

A module that `python -m benchmarks` runs offers `measure()`, which yields `Ratio`s, and a `Missing`
for each row that it cannot measure here.
"""

import time
from dataclasses import dataclass
from importlib.util import find_spec


@dataclass(frozen=True)
class Ratio:
    """Seconds per unit of work on each side. The target is on `theirs / ours`."""

    work: str
    against: str
    ours: float
    theirs: float
    target: float
    note: str = ""

    @property
    def met(self):
        return self.theirs >= self.target * self.ours


@dataclass(frozen=True)
class Missing:
    work: str
    reason: str


def with_peer(peer, benchmark, *arguments):
    """The rows of `benchmark`, or a `Missing` if the package `peer` is not installed."""
    if find_spec(peer) is None:
        return [Missing(f"Against {peer}", 'not installed; `pip install ".[peers]"` adds it')]
    return benchmark(*arguments)


def side_by_side(*jobs, repeats=5, clock=time.process_time):
    """Least CPU seconds of each job, taken in turns after one untimed call of each."""
    for job in jobs:
        job()
    best = [float("inf")] * len(jobs)
    for _ in range(repeats):
        for index, job in enumerate(jobs):
            began = clock()
            job()
            best[index] = min(best[index], clock() - began)
    return best


def duration(seconds):
    """Three figures, in a unit that suits."""
    unit, name = (1, "s") if seconds >= 1 else (1e-3, "ms") if seconds >= 1e-3 else (1e-6, "µs")
    return f"{float(f'{seconds / unit:.3g}'):g} {name}"
