"""Whole commands, each in a new process, by the wall clock and against fixed limits."""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

import polyhedge
from benchmarks.live import drive
from benchmarks.problems import NO_CITY, aarhus
from benchmarks.timing import Ratio, duration

LOGGED = 100_000
NOISE = 1.1
"""Two runs of one command differ by about this much."""


@dataclass(frozen=True, order=True)
class Finished:
    seconds: float
    cpu_seconds: float
    """Far below `seconds` if the machine was busy."""
    messages: str

    def within(self, work, limit, note=""):
        note = f"{duration(self.cpu_seconds)} of CPU time{note}"
        return Ratio(work, "a limit", self.seconds, limit, 1, note)


def python(*arguments, **variables):
    """Run the interpreter, free to cache its bytecode as in an ordinary installation."""
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | variables
    command = [sys.executable, *map(str, arguments)]
    began, before = time.perf_counter(), os.times()
    done = subprocess.run(command, check=True, capture_output=True, text=True, env=environment)
    seconds, after = time.perf_counter() - began, os.times()
    return Finished(seconds, sum(after[2:4]) - sum(before[2:4]), done.stderr)


def _quickest(*commands):
    """The best of five runs of each, taken in turns."""
    runs = [[python(*command) for command in commands] for _ in range(5)]
    return map(min, zip(*runs, strict=True))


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
        first, later = _quickest(*(("-m", "polyhedge", "ask", path) for path in (new, old)))
    yield first.within("`polyhedge ask`, Aarhus", 1.5)
    work = f"`polyhedge ask` after {LOGGED:,} rounds"
    yield Ratio(work, "a new file", later.seconds, first.seconds, 1 / NOISE)


def measure():
    importing, helping = _quickest(("-c", "import polyhedge"), ("-m", "polyhedge", "--help"))
    yield importing.within("`import polyhedge`", 0.3)
    yield helping.within("`polyhedge --help`", 0.3)
    yield from asking()
