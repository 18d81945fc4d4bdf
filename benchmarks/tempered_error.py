"""How far the tempered sampler is from the exact law: `python -m benchmarks.tempered_error`.

Each cell is one instance: the worst error of any marginal in the tempered draws and, in brackets,
in as many exact draws, which is the noise of the measurement. Matchings too large for exact
marginals are compared with further exact draws.
"""

import argparse

import numpy as np

import polyhedge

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


def worst_errors(exact, tempered, log_weights, draws, rng):
    def frequencies(decision_set):
        return decision_set.gibbs(np.tile(log_weights, (draws, 1))).sample(rng).mean(axis=0)

    if exact.has(polyhedge.Capability.GIBBS_MARGINALS):
        due = exact.gibbs(log_weights).marginals()
    else:
        due = frequencies(exact)
    return [np.abs(frequencies(each) - due).max() for each in (tempered, exact)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    parser.add_argument("--spreads", nargs="+", type=float, default=[3, 10, 30, 1e3, 1e5])
    for name, default in {"size": 12, "nodes": 16, "population": 128, "draws": 500}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    print("| Set | Weights |", " | ".join(f"Spread {spread:g}" for spread in options.spreads), "|")
    for kind in options.sets:
        size = {"size": options.size} if kind == "matchings" else {"nodes": options.nodes}
        exact = polyhedge.decision_set(kind, **size)
        tempered = polyhedge.decision_set(
            kind, sampler="tempered", population=options.population, **size
        )
        for family in FAMILIES[kind]:
            rng, cells = np.random.default_rng(0), []
            for spread in options.spreads:
                log_weights = hard_weights(family, exact.network, spread, rng)
                error, noise = worst_errors(exact, tempered, log_weights, options.draws, rng)
                cells.append(f"{error:.2f} ({noise:.2f})")
            print(f"| {kind} | {family} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
