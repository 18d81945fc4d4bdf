"""Timing two things side by side.

Each module in this folder offers `measure()`, which yields `Ratio`s.
"""

import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Ratio:
    """Seconds per unit of work on each side. The target is on `theirs / ours`."""

    work: str
    against: str
    ours: float
    theirs: float
    target: float
    note: str = ""


def side_by_side(*jobs, repeats=5):
    """Least CPU seconds of each job, taken in turns after one untimed call of each."""
    for job in jobs:
        job()
    best = [float("inf")] * len(jobs)
    for _ in range(repeats):
        for index, job in enumerate(jobs):
            began = time.process_time()
            job()
            best[index] = min(best[index], time.process_time() - began)
    return best
