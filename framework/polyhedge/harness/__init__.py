"""Studies: every strategy on every problem, in parallel, stored as it completes."""

from polyhedge.harness.results import Results
from polyhedge.harness.run import compare

__all__ = ["Results", "compare"]
