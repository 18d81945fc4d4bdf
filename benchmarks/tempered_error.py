"""How far the tempered sampler is from the exact law: `python -m benchmarks.tempered_error`.

Each cell is the worst error of any marginal, over a few instances, of the tempered draws and then,
in brackets, of as many exact draws. The second figure is the noise of the measurement.
"""

import argparse

import numpy as np

import polyhedge

SPREADS = (3, 10, 30, 1e3, 1e5)
FAMILIES = {
    "matchings": ("levels", "clusters", "triangular", "hall", "long cycle"),
    "balanced_cuts": ("levels", "clusters"),
}


def hard_weights(family, graph, spread, rng):
    tails, heads, size = graph.tails, graph.heads, len(graph.nodes) // 2
    side, columns = rng.permutation(2 * size) % 2, heads - size
    lowered = {
        "levels": rng.integers(0, 3, len(tails)) / 2,
        "clusters": side[tails] != side[heads],
        "triangular": tails > columns,
        "hall": (tails <= size // 2) & (columns >= size // 2),
        "long cycle": (columns - tails) % size > 1,  # two good matchings, with no edge in common
    }[family]
    noise = 0 if family == "long cycle" else rng.normal(size=len(tails))
    return noise - spread * lowered


def worst_errors(exact, tempered, family, spread, options):
    rng, errors = np.random.default_rng(0), []
    for _ in range(options.instances):
        log_weights = hard_weights(family, exact.network, spread, rng)
        due, many = exact.gibbs(log_weights).marginals(), np.tile(log_weights, (options.draws, 1))
        seen = (each.gibbs(many).sample(rng).mean(axis=0) for each in (tempered, exact))
        errors.append([np.abs(frequencies - due).max() for frequencies in seen])
    return np.max(errors, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    defaults = {"size": 12, "nodes": 16, "population": 128, "draws": 500, "instances": 2}
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    print("| Set | Weights |", " | ".join(f"Spread {spread:g}" for spread in SPREADS), "|")
    for kind, size in (
        ("matchings", {"size": options.size}),
        ("balanced_cuts", {"nodes": options.nodes}),
    ):
        exact = polyhedge.decision_set(kind, **size)
        tempered = polyhedge.decision_set(
            kind, sampler="tempered", population=options.population, **size
        )
        for family in FAMILIES[kind]:
            errors = (worst_errors(exact, tempered, family, s, options) for s in SPREADS)
            cells = " | ".join(f"{ours:.2f} ({noise:.2f})" for ours, noise in errors)
            print(f"| {kind} | {family} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
