"""The demo with nothing compiled yet, and then again, by the wall clock."""

import tempfile
from pathlib import Path

from benchmarks.problems import EXAMPLES
from benchmarks.startup import python
from benchmarks.timing import duration
from polyhedge.report.text import COMPILING


def _demo(folder, name):
    command = ("-m", "polyhedge", "compare", EXAMPLES / "demo.toml", "--out", Path(folder, name))
    return python(*command, NUMBA_CACHE_DIR=str(Path(folder, "kernels")))


def measure():
    with tempfile.TemporaryDirectory() as folder:
        cold, warm = _demo(folder, "cold"), _demo(folder, "warm")
    said = "said" if COMPILING in cold.messages else "did not say"
    note = f"; it {said} that it was compiling, and a second run took {duration(warm.seconds)}"
    yield cold.within("The demo, first compilation included", 60, note)
