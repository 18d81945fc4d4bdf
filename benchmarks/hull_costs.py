"""`python -m benchmarks.hull_costs` prints the cost of a round of mirror descent, for the docs."""

from benchmarks.problems import GRID_10, RUNS, TREES, coins, real_loop
from benchmarks.timing import duration, side_by_side

SETS = [  # name, set, rounds
    ("10 of 100 items", {"kind": "m_sets", "items": 100, "choose": 10}, 2000),
    ("Stars of K₁₀", {"kind": "stars", "nodes": 10}, 500),
    ("10×10 grid", GRID_10, 500),
    ("K₁₀,₁₀", {"kind": "matchings", "size": 10}, 500),
    ("K₃₀,₃₀", {"kind": "matchings", "size": 30}, 50),
    ("Trees of K₁₀", TREES, 100),
    ("Trees of K₂₀", {"kind": "spanning_trees", "nodes": 20}, 25),
]

if __name__ == "__main__":
    print("| Set | First rounds | A round |\n|---|--:|--:|")
    for name, members, rounds in SETS:
        job = real_loop(coins(members, "semi_bandit", rounds), "lin_poly")
        [seconds] = side_by_side(job, repeats=1)
        print(f"| {name} | {rounds:,} | {duration(seconds / rounds / RUNS)} |", flush=True)
