"""Whole commands, each in a new process, by the wall clock and against fixed limits."""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import polyhedge
from benchmarks.live import drive
from benchmarks.problems import NO_CITY, aarhus
from benchmarks.timing import Ratio, side_by_side

LOGGED = 100_000
NOISE = 1.1
"""Two runs of one command differ by about this much."""


def python(*arguments, **variables):
    """Run the interpreter, free to cache its bytecode as in an ordinary installation."""
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | variables
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True, env=environment)


def _seconds(*commands):
    return side_by_side(*(partial(python, *each) for each in commands), clock=time.perf_counter)


def asking():
    if (city := aarhus(2000)) is None:
        yield NO_CITY
        return
    learner = polyhedge.Learner(city[0].decision_set)
    with tempfile.TemporaryDirectory() as folder:
        new, old = Path(folder, "new.db"), Path(folder, "old.db")
        learner.save(new)
        drive(learner, islice(cycle(city[1].tolist()), LOGGED))
        learner.save(old)
        first, later = _seconds(*(("-m", "polyhedge", "ask", path) for path in (new, old)))
    yield Ratio("`polyhedge ask`, Aarhus", "a limit", first, 1.5, 1)
    yield Ratio(f"The same after {LOGGED:,} rounds", "a new file", later, first, 1 / NOISE)


def measure():
    importing, helping = _seconds(("-c", "import polyhedge"), ("-m", "polyhedge", "--help"))
    yield Ratio("`import polyhedge`", "a limit", importing, 0.3, 1)
    yield Ratio("`polyhedge --help`", "a limit", helping, 0.3, 1)
    yield from asking()
