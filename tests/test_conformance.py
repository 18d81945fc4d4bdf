"""The built-in kinds pass the checks that any plugin must."""

import pytest

from polyhedge.catalogue import default_catalogue
from polyhedge.checks import cases


def varied(kind, *examples):
    """A built-in set with other examples."""
    base = default_catalogue().entry("set", kind).load()
    return type(f"{kind}_by_library", (base,), {"examples": examples})


BY_LIBRARY = [
    varied("paths", {"grid": [3, 3], "oracle": "networkx"}),
    varied("spanning_trees", {"nodes": 4, "oracle": "networkx"}),
    varied("matchings", {"size": 3, "oracle": "ortools"}),
    varied("hamiltonian_cycles", {"nodes": 4, "oracle": "ortools"}),
    varied("balanced_cuts", {"nodes": 4, "oracle": "ortools"}),
]
BY_KIND = {}
for case in cases("polyhedge") + cases(*BY_LIBRARY):
    BY_KIND.setdefault(f"{case.role}:{case.kind}", []).append(case)


@pytest.mark.parametrize("kind", BY_KIND)
def test_every_check_runs_and_passes(kind):
    outcomes = {case.name: case.run() for case in BY_KIND[kind]}
    assert {name: each for name, each in outcomes.items() if each.status != "passed"} == {}
