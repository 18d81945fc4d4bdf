"""A problem: a set, a feedback model and losses, checked against each other."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Annotated

from polyhedge.catalogue import default_catalogue
from polyhedge.config.build import build, gather
from polyhedge.errors import InputError
from polyhedge.game.compatibility import raw_setting
from polyhedge.parameters import Component, Parameter, component
from polyhedge.protocols.feedback import Feedback
from polyhedge.protocols.losses import History, Losses, LossSource, Opponent, Round
from polyhedge.protocols.measure import Measure
from polyhedge.protocols.strategy import Setting
from polyhedge.randomness import Draws
from polyhedge.sets.base import DecisionSet
from polyhedge.sets.capability import Capability

MOST_ROUNDS = 1_000_000_000
MOST_DELAY = 100_000


def set_to_play(named: DecisionSet | None, feedback: Feedback) -> DecisionSet:
    """The set that the user named, or else the one that the feedback model implies."""
    if named is not None:
        return named
    implied = feedback.implied_set()
    if implied is None:
        raise InputError("is required")
    decision_set: DecisionSet = build(DecisionSet, implied)
    return decision_set


def check_rewards(rewards: bool, feedback: Feedback) -> None:
    """Strategies read a game's matrix from the feedback model, where the core cannot negate it."""
    if rewards and feedback.needs_outcomes:
        raise InputError("a game's matrix holds losses; negate it, and remove `rewards = true`")


@component
class Problem(Component):
    """One `[[problem]]` of a config. Making one reads its files and finds its faults."""

    name: Annotated[str, Parameter("Names the results and the random streams.")] = "problem"
    set: Annotated[
        DecisionSet | None, Parameter("The decision set; optional if the feedback implies one.")
    ] = None
    feedback: Annotated[Feedback, Parameter("What is revealed after each decision.")]
    losses: Annotated[LossSource, Parameter("Where the losses come from.")]
    horizon: Annotated[
        int | None,
        Parameter("Rounds; by default the study's, or a table's length.", 1, MOST_ROUNDS),
    ] = None
    loss_range: Annotated[
        tuple[float, float] | None,
        Parameter("Lowest and highest value of one coordinate; by default the source's."),
    ] = None
    rewards: Annotated[
        bool, Parameter("The source's values are rewards; results give their negatives as losses.")
    ] = False
    delay: Annotated[int, Parameter("Rounds by which feedback is late.", 0, MOST_DELAY)] = 0
    measures: Annotated[
        tuple[Measure, ...] | None, Parameter("Further figures; by default those that suit.")
    ] = None

    def validate(self) -> None:
        for key, check in (
            ("set", lambda: self.decision_set),
            ("feedback", lambda: self.feedback.check(self.decision_set)),
            ("rewards", lambda: check_rewards(self.rewards, self.feedback)),
            ("losses", lambda: self.bound_losses),
            ("horizon", lambda: self.rounds),
            ("loss_range", self._check_range),
            ("losses", self._check_source),
            ("measures", self._check_measures),
        ):
            gather([(key, check)])  # one at a time: each rests on those before it

    @cached_property
    def decision_set(self) -> DecisionSet:
        return set_to_play(self.set, self.feedback)

    @cached_property
    def bound_losses(self) -> Losses:
        return self.losses.bind(self.decision_set, self.feedback, self.horizon)

    @cached_property
    def rounds(self) -> int:
        """The horizon in force."""
        length = self.bound_losses.length
        rounds = self.horizon or length
        if rounds is None:
            raise InputError("is required, because these losses never run out")
        if length is not None and rounds > length:
            raise InputError(f"is {rounds:,}, but the losses have only {length:,} rounds")
        return rounds

    @cached_property
    def setting(self) -> Setting:
        """The problem as strategies are checked against it, rewards turned into losses."""
        limits = self.loss_range or self.bound_losses.loss_range
        signed = not self.bound_losses.nonnegative
        members = self.decision_set
        return raw_setting(members, self.feedback, self.rounds, limits, signed, self.rewards)

    @cached_property
    def active_measures(self) -> tuple[Measure, ...]:
        if self.measures is not None:
            return self.measures
        kinds: Iterable[type[Measure]] = default_catalogue().working("measure").values()
        suited = []
        for cls in kinds:
            with suppress(Exception):  # a broken measure that nobody asked for stops no problem
                if cls.by_default(self.decision_set, self.feedback):
                    suited.append(cls())
        return tuple(suited)

    def stream(self, draws: Draws, history: History) -> Iterator[Round]:
        """The rounds as losses. Rewards are negated, never shifted."""
        rounds = self.bound_losses.rounds(draws, history)
        if not self.rewards:
            return rounds
        return (Round(-r.losses, None if r.means is None else -r.means, r.outcomes) for r in rounds)

    def _check_range(self) -> None:
        if self.loss_range is None:
            return
        (low, high), actual = self.loss_range, self.bound_losses.extremes
        if not low < high:
            raise InputError(f"must be [low, high] with low below high, not [{low:g}, {high:g}]")
        if actual is None:
            raise InputError("cannot hold, because these losses are unbounded")
        if actual[0] < low or actual[1] > high:
            raise InputError(
                f"is [{low:g}, {high:g}], but the losses run from {actual[0]:g} to {actual[1]:g}"
            )

    def _check_source(self) -> None:
        if self.feedback.needs_outcomes and not self.bound_losses.has_outcomes:
            raise InputError('this feedback needs its game\'s outcomes; use the kind "outcomes"')
        if self.rewards and self.bound_losses.opponent is Opponent.ADAPTIVE:
            raise InputError("an adaptive adversary gives losses; remove `rewards = true`")
        if self.setting.signed and (reason := self.decision_set.lacks(Capability.SIGNED_COSTS)):
            raise InputError(f"may be negative, and the set cannot find its best member: {reason}")

    def _check_measures(self) -> None:
        for measure in self.active_measures:
            measure.check(self.decision_set, self.feedback, self.rounds)
