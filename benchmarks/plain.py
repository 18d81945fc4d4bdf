"""The same algorithms as one would write them in a script, with numpy and networkx.

Each plays one run against the rows of `losses`, and returns its total loss.
"""

import itertools

import networkx as nx
import numpy as np


def _router(routes):
    """A shortest-path oracle for non-negative costs, on a multigraph keyed by coordinate."""
    picture, graph = routes.drawing(), nx.DiGraph()
    source, target = picture.marked
    for index, ends in enumerate(zip(picture.tails.tolist(), picture.heads.tolist(), strict=True)):
        graph.add_edge(*ends, links=[*graph.get_edge_data(*ends, {"links": []})["links"], index])
    edges = [data for *_, data in graph.edges(data=True)]

    def shortest(costs):
        costs = costs.tolist()
        for data in edges:
            links = data["links"]
            link = links[0] if len(links) == 1 else min(links, key=costs.__getitem__)
            data["link"], data["weight"] = link, costs[link]
        path = nx.dijkstra_path(graph, source, target)
        return [graph[u][v]["link"] for u, v in itertools.pairwise(path)]

    return shortest


def thompson(routes, losses):
    shortest, rng, paid = _router(routes), np.random.default_rng(0), 0.0
    counts, sums, squares = np.zeros((3, routes.dimension))
    for row in losses:
        some = np.maximum(counts, 1)
        means = sums / some
        spread = np.maximum(squares - counts * means**2, 0)
        pooled = (1 + (spread / np.maximum(means**2, 1e-12)).sum()) / (1 + counts.sum())
        deviations = np.sqrt((spread + pooled * means**2) / some**2)
        links = shortest(np.maximum(means + deviations * rng.standard_normal(len(means)), 0))
        counts[links] += 1
        sums[links] += row[links]
        squares[links] += row[links] ** 2
        paid += row[links].sum()
    return paid


def comb_ucb(routes, losses):
    shortest, paid = _router(routes), 0.0
    counts, sums = np.zeros((2, routes.dimension))
    for number, row in enumerate(losses, start=1):
        some = np.maximum(counts, 1)
        links = shortest(np.maximum(sums / some - np.sqrt(1.5 * np.log(number) / some), 0))
        counts[links] += 1
        sums[links] += row[links]
        paid += row[links].sum()
    return paid


def fpl(routes, losses):
    shortest, rng, paid = _router(routes), np.random.default_rng(0), 0.0
    totals, width = np.zeros(routes.dimension), np.sqrt(losses.size)
    for row in losses:
        paid += row[shortest(totals + width * rng.random(len(row)))].sum()
        totals += row
    return paid


def listed_law(decision_set):
    """Exponential weights over the listed members: the quickest plain way for a small set."""
    members = decision_set.member_matrix

    def law(log_weights, rng):
        energies = members @ log_weights
        chances = np.exp(energies - energies.max())
        chances /= chances.sum()
        return members[rng.choice(len(members), p=chances)], (members.T * chances) @ members

    return law


def tree_law(trees):
    """The transfer-current matrix, and the chain rule for a draw."""
    picture = trees.drawing()
    identity = np.eye(len(picture.nodes))
    incidence = (identity[picture.tails] - identity[picture.heads])[:, 1:]

    def law(log_weights, rng):
        basis = np.linalg.qr(np.exp((log_weights - log_weights.max()) / 2)[:, None] * incidence)[0]
        current = basis @ basis.T
        chances = current.diagonal()
        second, tree = np.outer(chances, chances) - current**2 + np.diag(chances), 0 * chances
        for _ in range(basis.shape[1]):
            left = np.maximum(current.diagonal(), 0)
            edge = rng.choice(len(left), p=left / left.sum())
            tree[edge] = 1
            current = current - np.outer(current[edge], current[edge]) / current[edge, edge]
        return tree, second

    return law


def comband(law, losses, size, rate=0.005, mixing=0.1):
    rng, paid, estimates = np.random.default_rng(0), 0.0, np.zeros(losses.shape[1])
    exploring = law(estimates, rng)[1]
    for row in losses:
        action, second = law(-rate * estimates, rng)
        if rng.random() < mixing:
            action = law(0 * estimates, rng)[0]
        inverse = np.linalg.pinv((1 - mixing) * second + mixing * exploring)
        estimates += (row @ action) / size * (inverse @ action)
        paid += row @ action
    return paid
