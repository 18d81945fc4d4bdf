"""The demo with nothing compiled yet, and then again, by the wall clock."""

import tempfile
import time
from pathlib import Path

from benchmarks.problems import EXAMPLES
from benchmarks.startup import python
from benchmarks.timing import Ratio, duration
from polyhedge.report.text import COMPILING


def _demo(folder, name):
    command = ("-m", "polyhedge", "compare", EXAMPLES / "demo.toml", "--out", Path(folder, name))
    began = time.perf_counter()
    done = python(*command, NUMBA_CACHE_DIR=str(Path(folder, "kernels")))
    return time.perf_counter() - began, COMPILING in done.stderr


def measure():
    with tempfile.TemporaryDirectory() as folder:
        (cold, announced), (warm, _) = _demo(folder, "cold"), _demo(folder, "warm")
    said = "said" if announced else "did not say"
    note = f"it {said} that it was compiling, and took {duration(warm)} the second time"
    yield Ratio("The demo, first compilation included", "a limit", cold, 60, 1, note)
