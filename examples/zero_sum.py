"""A matrix game, and a router against an attacker who taps one link.

    python examples/zero_sum.py

With POLYHEDGE_DATA set (docs/data.md) the network is the GÉANT backbone of 2012, and without it
the edges of a dodecahedron.
"""

import os
from pathlib import Path

import networkx as nx
import numpy as np

import polyhedge
from polyhedge_plugins.applications import solve_zero_sum


def network():
    if folder := os.environ.get("POLYHEDGE_DATA"):
        return nx.read_gml(Path(folder, "topology_zoo/Geant2012.gml")), "UK", "IT"
    return nx.dodecahedral_graph(), 0, 15


def main():
    payoff = [[2, -1, 0, 3], [-2, 3, 1, -1], [0, 1, -2, 2]]
    for name, players in {
        "hedge, best replies": {"row_strategy": "hedge"},
        "ada_hedge on both sides": {"row_strategy": "ada_hedge", "column_strategy": "ada_hedge"},
        "the default": {},
    }.items():
        found = solve_zero_sum(payoff, tolerance=0.05, **players)
        print(f"{name:24} {found.lower:.4f} to {found.upper:.4f} after {found.rounds:,} rounds")
    print(f"rows {found.row.round(3)}, columns {found.column.round(3)}\n")

    graph, source, target = network()
    routes = polyhedge.decision_set("paths", graph=graph, source=source, target=target)
    found = solve_zero_sum(np.ones(routes.dimension), tolerance=1e-6, columns=routes)
    print(f"From {source} to {target} over {routes.dimension} links, the best attacker taps")
    print(f"a message with probability {found.lower:.6f} to {found.upper:.6f}.")
    cut = nx.edge_connectivity(graph, source, target)
    print(f"The smallest cut has {cut} links, so theory says 1/{cut}.")
    for title, members in (("Taps", found.row_members), ("Routes", found.column_members)):
        print(f"{title}, {len(members)} in all:")
        for links, chance in list(members.items())[:6]:
            print(f"  {chance:.3f}", *("-".join(map(str, link)) for link in links))
    return found, cut


if __name__ == "__main__":
    main()
