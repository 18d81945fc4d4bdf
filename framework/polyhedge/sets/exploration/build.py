"""Building an exploration distribution by name."""

import numpy as np

from polyhedge.sets.base import DecisionSet
from polyhedge.sets.exploration.distribution import Exploration

EXPLORATIONS = ("uniform", "spanner", "e_optimal", "g_optimal")


def build_exploration(decision_set: DecisionSet, name: str | None) -> Exploration:
    law = decision_set.law(np.zeros((1, decision_set.dimension)))
    moment = law.second_moment()[0]
    least = float(np.linalg.eigvalsh(moment)[-decision_set.rank])

    def draw(uniforms):
        return decision_set.law(np.zeros((len(uniforms), decision_set.dimension))).draw(uniforms)

    return Exploration(
        "uniform", moment, least, decision_set.max_size / least, law.uniforms_needed, draw
    )
