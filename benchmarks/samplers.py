"""One exact draw through the public interface, its set-up included, beside other libraries."""

import numpy as np

import polyhedge
from benchmarks.timing import Ratio, side_by_side, with_peer

REPEATS = 20


def trees(nodes=30):
    import networkx as nx
    from dppy.finite_dpps import FiniteDPP

    decision_set, rng = (
        polyhedge.decision_set("spanning_trees", nodes=nodes),
        np.random.default_rng(0),
    )
    log_weights = rng.normal(size=(REPEATS, decision_set.dimension))
    tails, heads = np.transpose(decision_set.labels)
    incidence = (np.eye(nodes)[tails] - np.eye(nodes)[heads])[:, 1:]
    graph = nx.Graph()
    graph.add_weighted_edges_from(zip(tails, heads, np.exp(log_weights[0]), strict=True))

    def by_dppy():
        for row in log_weights:
            basis = np.linalg.qr(np.exp(row / 2)[:, None] * incidence)[0]
            process = FiniteDPP("correlation", True, K_eig_dec=(np.ones(nodes - 1), basis))
            process.sample_exact(mode="GS")

    ours, dppy = side_by_side(
        lambda: [decision_set.gibbs(row).sample(rng) for row in log_weights], by_dppy
    )
    [networkx] = side_by_side(
        lambda: nx.random_spanning_tree(graph, weight="weight", seed=0), repeats=1
    )
    work, note = f"A weighted tree of K_{nodes}", "standard normal log weights"
    yield Ratio(work, "DPPy", ours / REPEATS, dppy / REPEATS, 10, note)
    yield Ratio(work, "networkx", ours / REPEATS, networkx, 1000, note)


def matchings(size=16):
    from thewalrus import perm

    decision_set, rng = polyhedge.decision_set("matchings", size=size), np.random.default_rng(0)
    log_weights = rng.normal(size=(REPEATS, size * size))
    matrices = np.exp(log_weights).reshape(-1, size, size)
    ours, theirs = side_by_side(
        lambda: [decision_set.gibbs(row).sample(rng) for row in log_weights],
        lambda: [perm(matrix) for matrix in matrices],
    )
    work = f"An exact matching, m = {size}"
    yield Ratio(work, "one permanent by thewalrus", ours / REPEATS, theirs / REPEATS, 1)


def measure():
    yield from with_peer("dppy", trees)
    yield from with_peer("thewalrus", matchings)
