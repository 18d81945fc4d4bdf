from typing import Annotated

import numpy as np

import polyhedge as ph


@ph.component
class Lossy(ph.Feedback):
    """The loss of each coordinate played, unless its reading is dropped."""

    drop: Annotated[float, ph.Parameter("How often a reading is lost.", minimum=0, below=1)] = 0.2

    reveals = ph.Reveals.SEMI_BANDIT

    def reveal(self, actions, losses, draws):
        seen = actions * (draws.uniform(actions.shape[1]) >= self.drop)
        return ph.Observation(np.where(seen > 0, losses.losses, 0.0), seen)
