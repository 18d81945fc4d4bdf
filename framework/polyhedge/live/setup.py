"""What a live learner is made from."""

from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any

from polyhedge.catalogue import default_catalogue
from polyhedge.config.build import gather
from polyhedge.config.export import to_config
from polyhedge.errors import ConfigError
from polyhedge.game.compatibility import Plan, plan, raw_setting
from polyhedge.game.problem import MOST_ROUNDS, check_rewards, set_to_play
from polyhedge.parameters import Component, Parameter, component, fields_of
from polyhedge.protocols.feedback import Feedback
from polyhedge.protocols.strategy import Scale, Setting, Strategy
from polyhedge.sets.base import DecisionSet
from polyhedge.sets.capability import Capability

DEFAULTS = {"strategy": "auto", "feedback": "semi_bandit"}


@component
class Setup(Component):
    """The keys of a learner's config."""

    set: Annotated[
        DecisionSet | None, Parameter("The decision set; optional if the feedback implies one.")
    ] = None
    strategy: Annotated[Strategy[Any], Parameter("By default `auto`.")]
    feedback: Annotated[Feedback, Parameter("By default `semi_bandit`.")]
    seed: Annotated[int, Parameter("Fixes every random choice.", minimum=0)] = 0
    horizon: Annotated[
        int | None, Parameter("The rounds to tune for; play may go on.", 1, MOST_ROUNDS)
    ] = None
    loss_range: Annotated[
        tuple[float, float] | None,
        Parameter("Lowest and highest value of one coordinate; [0, 1] if the strategy needs one."),
    ] = None
    rewards: Annotated[bool, Parameter("The values told are rewards: more is better.")] = False

    def validate(self) -> None:
        if self.loss_range is not None and not self.loss_range[0] < self.loss_range[1]:
            raise ConfigError([("loss_range", "must be [low, high] with low below high")])
        gather([("set", lambda: self.decision_set)])
        gather([("feedback", lambda: self.feedback.check(self.decision_set))])
        gather([("rewards", lambda: check_rewards(self.rewards, self.feedback))])
        if self.setting.signed:
            self.decision_set.require(Capability.SIGNED_COSTS)

    @cached_property
    def decision_set(self) -> DecisionSet:
        return set_to_play(self.set, self.feedback)

    @cached_property
    def limits(self) -> tuple[float, float] | None:
        """The range that told values are held to."""
        usual = None if self.strategy.needs().scale is Scale.RAW else (0.0, 1.0)
        return self.loss_range or self.feedback.implied_range() or usual

    @cached_property
    def setting(self) -> Setting:
        members = self.decision_set
        return raw_setting(members, self.feedback, self.horizon, self.limits, rewards=self.rewards)

    @cached_property
    def plan(self) -> Plan:
        return plan(self.strategy, self.setting)

    @cached_property
    def _chosen(self) -> Strategy[Any]:
        """The last registered strategy among those that the one asked for delegates to."""
        known = [s for s in self.plan.chain if default_catalogue().entry_of(type(s))]
        return known[-1] if known else self.strategy

    @property
    def strategy_name(self) -> str:
        entry = default_catalogue().entry_of(type(self._chosen))
        return entry.kind if entry else type(self._chosen).__name__

    @cached_property
    def stored(self) -> Mapping[str, Any]:
        """As plain config. It names the strategy that `auto` chose, since its rules may change."""
        table = {field.name: getattr(self, field.name) for field in fields_of(Setup)}
        return dict(to_config(table | {"strategy": self._chosen}))
