"""Small studies, and strategies that misbehave on request."""

import copy
import os
import time
from pathlib import Path

import numpy as np

from polyhedge import (
    Bound,
    Needs,
    Opponent,
    Proposal,
    Reveals,
    Scale,
    Strategy,
    UnsupportedError,
    component,
)

PROBLEM = {
    "name": "three",
    "feedback": "full",
    "set": {"kind": "experts", "count": 3},
    "losses": {"kind": "bernoulli", "means": [0.3, 0.5, 0.6]},
    "measures": [],
}


def study(*strategies, **settings):
    """A config of `PROBLEM`; a strategy is its config, or a (name, object) pair."""
    listed = [{"name": s[0], "kind": s[1]} if isinstance(s, tuple) else s for s in strategies]
    base = {"horizon": 20, "runs": 4, "problem": [copy.deepcopy(PROBLEM)], "strategy": listed}
    return base | settings


def figures(results):
    """Everything in the results but the timings, in a form that compares exactly."""
    rows = [{k: v for k, v in cell.items() if "seconds" not in k} for cell in results.cells]
    return rows, results.curves.to_csv(), results.runs.to_csv()


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return found


@component
class Jitter(Strategy):
    """The leader under noise. `trouble` says how it goes wrong."""

    noise: float = 1.0
    trouble: str = ""
    promise: float | None = None

    def needs(self):
        return Needs((Reveals.FULL,), scale=Scale.RAW)

    def resolve(self, setting):
        if self.trouble == "unfit":
            raise UnsupportedError("needs a sunny day")
        if self.trouble == "resolve":
            raise KeyError("lost")
        return self

    def start(self, setting, runs):
        return np.zeros((runs, setting.decision_set.dimension))

    def propose(self, setting, state, turn):
        if turn.number == 3 and self.trouble == "raise":
            raise ZeroDivisionError("round three")
        if turn.number == 3 and self.trouble == "die":
            os._exit(7)
        return Proposal(
            turn.choices.argmin(state + self.noise * turn.draws.uniform(state.shape[1]))
        )

    def update(self, setting, state, proposal, observation):
        state += observation.values

    def bound(self, setting, rounds):
        return self.promise and Bound(self.promise * rounds**0.5, Opponent.ADAPTIVE, "c √n")


@component
class Stalling(Jitter):
    """While `folder/hold` exists, every batch but the first writes its process id and waits."""

    folder: str

    def start(self, setting, runs):
        folder = Path(self.folder)
        if (folder / "hold").exists():
            try:
                (folder / "first").touch(exist_ok=False)
            except FileExistsError:
                (folder / f"{os.getpid()}.pid").touch()
                wait_for(lambda: not (folder / "hold").exists())
        return super().start(setting, runs)


def stalled(folder):
    """The id of a process in which a `Stalling` strategy waits."""
    return int(wait_for(lambda: next(folder.glob("*.pid"), None)).stem)
