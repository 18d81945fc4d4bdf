"""Checks that a measure only watches, in bounded memory."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice

import numpy as np

from polyhedge.checks.expect import Check, expect, expect_array, untouched
from polyhedge.checks.partners import ROUNDS, Stage, rounds_of
from polyhedge.checks.subject import RUNS, Subject, Trace
from polyhedge.protocols.measure import Measure, Tally
from polyhedge.protocols.strategy import Proposal

_HORIZON = 300


class MeasureSubject(Subject[Measure]):
    @cached_property
    def stages(self) -> list[Stage]:
        """One for each set that it takes."""
        found = self.partners.stages(
            lambda s: self.component.check(s.decision_set, s.feedback, _HORIZON)
        )
        return list({stage.decision_set.labels: stage for stage, _ in reversed(found)}.values())

    def tallies(
        self, measure: Measure, runs: Sequence[int], rounds: int = ROUNDS
    ) -> Iterator[tuple[Stage, Tally]]:
        for stage in self.stages:
            tally = measure.start(stage.decision_set, stage.feedback, len(runs))
            for this, actions in islice(
                rounds_of(self.partners.losses(stage), stage, runs), rounds
            ):
                with untouched("record", losses=this.losses, means=this.means, actions=actions):
                    tally.record(this, Proposal(actions, actions))
            yield stage, tally

    def trace(self, component: Measure, runs: Sequence[int]) -> Trace:
        return {
            f"figures `{name}` on {stage.name}": np.asarray(values)
            for stage, tally in self.tallies(component, runs)
            for name, values in tally.result().items()
        }


def figures(subject: MeasureSubject) -> None:
    """It gives a finite figure for each run, and changes nothing that it is shown."""
    for _, tally in subject.tallies(subject.component, RUNS):
        result = tally.result()
        expect(result, "it reports no figure")
        for name, values in result.items():
            expect_array(values, (len(RUNS),), f"the figure `{name}`")


def bounded_memory(subject: MeasureSubject) -> None:
    """A tally does not grow with the rounds."""
    import cloudpickle

    early, late = (
        sum(len(cloudpickle.dumps(t)) for _, t in subject.tallies(subject.component, RUNS, rounds))
        for rounds in (_HORIZON // 3, _HORIZON)
    )
    fault = f"its tally grows with the rounds, from {early:,} to {late:,} bytes"
    expect(late - early < _HORIZON, fault)


CHECKS = (Check(figures), Check(bounded_memory))
