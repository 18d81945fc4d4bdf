from typing import Annotated

import numpy as np

import polyhedge as ph


@ph.component
class EpsilonGreedy(ph.OneRunStrategy):
    """Play the cheapest member by mean loss, or now and then by random costs."""

    epsilon: Annotated[float, ph.Parameter("How often to explore.", minimum=0, maximum=1)] = 0.05

    def needs(self):
        feedback = (ph.Reveals.FULL, ph.Reveals.SEMI_BANDIT)
        return ph.Needs(feedback, scale=ph.Scale.RAW, skips_absent=True, avoids_unavailable=True)

    def start_one(self, setting):
        return {name: np.zeros(setting.decision_set.dimension) for name in ("sums", "counts")}

    def propose_one(self, setting, state, turn):
        costs = state["sums"] / np.maximum(state["counts"], 1)
        if turn.rng.random() < self.epsilon:
            costs = turn.rng.random(len(costs))
        return ph.Proposal(turn.choices.minimize(costs))

    def update_one(self, setting, state, proposal, observation):
        state["sums"] += observation.values
        state["counts"] += observation.seen
