"""Whole studies through the command line: peak memory of each process, and use of two cores.

`python -m benchmarks.studies [--only memory|workers] [--scale S]`; S below 1 shortens the studies.
"""

import argparse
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
    return f"horizon = 200\n{problem}{strategy}"


def long_game(scale):
    problem = GRID.replace('"bandit"', '"full"')
    return f'horizon = {round(1e6 * scale)}\nstrategy = ["hedge"]\n{problem}'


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
    """Yields (study, seconds, peak bytes), with one worker, which so gets whole batches."""
    yield f"{20 * max(1, round(50 * scale)):,} cells", *run(many_cells(scale), 1)
    yield f"{round(1e6 * scale):,} rounds by 32 runs", *run(long_game(scale), 1)


def measure(scale=1.0):
    """The horizon is set, from two short trials, so that one worker takes about a minute."""
    run(two_workers(100), 1)  # compiles
    extra = max(200, round(10_000 * scale))
    short, longer = (run(two_workers(horizon), 1)[0] for horizon in (200, 200 + extra))
    horizon = max(200, round((60 * scale - short) * extra / max(longer - short, scale)))
    one, two = (run(two_workers(horizon), workers)[0] for workers in (1, 2))
    note = f"wall clock of the whole command, {horizon:,} rounds"
    yield Ratio(f"a study of {one:.0f} s on two workers", "one worker", two, one, 1.7, note)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Measure whole studies.")
    parser.add_argument("--only", choices=["memory", "workers"])
    parser.add_argument("--scale", type=float, default=1.0)
    chosen = parser.parse_args()
    for name, seconds, peak in memory(chosen.scale) if chosen.only != "workers" else ():
        verdict = "under" if peak < MOST_BYTES else "OVER"
        size = f"{peak / 1e6:.0f} MB in the largest process"
        print(f"{name}: {seconds:.0f} s, {size}, {verdict} 1 GB", flush=True)
    for ratio in measure(chosen.scale) if chosen.only != "memory" else ():
        print(f"{ratio.work}: {ratio.theirs / ratio.ours:.2f} times {ratio.against}; {ratio.note}")
