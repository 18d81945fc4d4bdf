"""Time and memory at ten times the horizon, runs and dimension: `python -m benchmarks.scaling`.

Time is CPU time for the whole batch. Memory is the peak that `tracemalloc` sees in a second play.
"""

import time
import tracemalloc

from benchmarks.problems import GRID_5, GRID_10, RUNS, coins, experts, real_loop
from benchmarks.timing import duration

GRID_15, GRID_31 = ({"kind": "paths", "grid": [side, side]} for side in (15, 31))
CASES = [  # strategy, feedback, rounds, the set, and one with ten times the coordinates
    ("exp3", "bandit", 5000, experts(100), experts(1000)),
    ("fpl", "full", 2000, GRID_10, GRID_31),
    ("hedge", "full", 2000, GRID_10, GRID_31),
    ("thompson", "semi_bandit", 2000, GRID_10, GRID_31),
    ("comband", "bandit", 500, GRID_5, GRID_15),
]


def cost(strategy, feedback, decision_set, rounds, runs):
    """(seconds, peak bytes) of one batch, with the set's own one-off tables built beforehand."""
    problem = coins(decision_set, feedback, rounds)
    real_loop(coins(problem.decision_set, feedback, 2), strategy, runs)()
    job, began = real_loop(problem, strategy, runs), time.process_time()
    job()
    seconds = time.process_time() - began
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak


def main():
    print("| Strategy | Rounds | d | Time, memory | 10 × rounds | 10 × runs | 10 × d |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for strategy, feedback, rounds, usual, larger in CASES:
        seconds, peak = cost(strategy, feedback, usual, rounds, RUNS)
        sizes = (usual, 10 * rounds, RUNS), (usual, rounds, 10 * RUNS), (larger, rounds, RUNS)
        costs = (cost(strategy, feedback, *size) for size in sizes)
        growth = " | ".join(f"×{t / seconds:.1f}, ×{m / peak:.1f}" for t, m in costs)
        dimension = coins(usual, feedback, 1).decision_set.dimension
        first = f"{rounds:,} | {dimension} | {duration(seconds)}, {peak / 1e6:.1f} MB"
        print(f"| `{strategy}` | {first} | {growth} |", flush=True)


if __name__ == "__main__":
    main()
