"""Whole studies through the command line: peak memory of each process, and use of two cores.

`python -m benchmarks.studies [SCALE]` prints both; a SCALE below 1 shortens the studies.
"""

import contextlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.timing import Ratio

MOST_BYTES = 10**9

GRID = """
[[problem]]
name = "grid"
feedback = "bandit"
set = { kind = "paths", grid = [5, 5] }
losses = { kind = "bernoulli", gap = 0.2 }
"""


def many_cells(scale):
    """50 problems by 20 strategies, of 32 runs each."""
    gaps = [round(0.01 * (i + 1), 2) for i in range(max(1, round(50 * scale)))]
    confidences = [round(0.1 * (i + 1), 1) for i in range(20)]
    problem = GRID.replace("0.2", f"{{ sweep = {gaps} }}").replace('"bandit"', '"semi_bandit"')
    strategy = f'[[strategy]]\nkind = "comb_ucb"\nconfidence = {{ sweep = {confidences} }}'
    return f"horizon = 500\n{problem}{strategy}"


def long_game(scale):
    return f'horizon = {round(1e6 * scale)}\nstrategy = ["comband"]\n{GRID}'


def two_workers(horizon):
    strategies = '["comband", "geometric_hedge"]'
    return f"horizon = {horizon}\nruns = 64\nstrategy = {strategies}\n{GRID}"


def run(config, workers):
    """Wall-clock seconds, and the largest peak resident size of any one process, in bytes."""
    import psutil

    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "study.toml").write_text(config)
        command = [sys.executable, "-m", "polyhedge", "compare", "study.toml", "--out", "out"]
        command += ["--workers", str(workers)]
        began, peak = time.perf_counter(), 0
        with psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as study:
            while study.poll() is None:
                with contextlib.suppress(psutil.Error, OSError):
                    peak = max(peak, *map(_peak, [study, *study.children(recursive=True)]))
                time.sleep(0.2)
        if study.returncode:
            raise RuntimeError(f"the study ended with status {study.returncode}")
        return time.perf_counter() - began, peak


def _peak(process):
    """The kernel's high-water mark where there is one, which no spike between samples escapes."""
    status = Path(f"/proc/{process.pid}/status")
    lines = status.read_text().splitlines() if status.exists() else []
    marks = (int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM"))
    return next(marks, process.memory_info().rss)


def memory(scale=1.0):
    """Yields (study, seconds, peak bytes), with two workers."""
    yield f"{20 * max(1, round(50 * scale)):,} cells", *run(many_cells(scale), 2)
    yield f"{round(1e6 * scale):,} rounds by 32 runs", *run(long_game(scale), 2)


def measure(scale=1.0):
    """The horizon is set, from two short trials, so that one worker takes about a minute."""
    run(two_workers(100), 1)  # compiles
    short, longer = (run(two_workers(horizon), 1)[0] for horizon in (200, 10_200))
    horizon = max(1000, round((60 * scale - short) * 10_000 / max(longer - short, 1)))
    one, two = (run(two_workers(horizon), workers)[0] for workers in (1, 2))
    note = f"wall clock of the whole command, {horizon:,} rounds"
    yield Ratio("a study of a minute on two workers", "one worker", two, one, 1.7, note)


if __name__ == "__main__":
    chosen = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
    for name, seconds, peak in memory(chosen):
        verdict = "under" if peak < MOST_BYTES else "OVER"
        print(
            f"{name}: {seconds:.0f} s, {peak / 1e6:.0f} MB in the largest process, {verdict} 1 GB"
        )
    for ratio in measure(chosen):
        print(f"{ratio.work}: {ratio.theirs / ratio.ours:.2f} times {ratio.against}; {ratio.note}")
