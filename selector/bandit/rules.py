"""The settings of an experiment that the statistics read."""

import math
from typing import Annotated, Literal

from msgspec import Meta, Struct

from selector.bandit.counts.tally import CLICK, VALUE
from selector.limits import (
    MAX_CLICK_WINDOW_S,
    MAX_NAME_LENGTH,
    MAX_OUTCOME_WINDOW_S,
    MAX_OUTCOMES,
    MAX_REPLICATES,
)

PolicyName = Literal["bootstrap", "beta", "gaussian", "epsilon-greedy", "ucb1", "even"]
Seconds = Annotated[float, Meta(ge=0, le=1e9)]
OutcomeName = Annotated[str, Meta(min_length=1, max_length=MAX_NAME_LENGTH)]
_Lift = Annotated[float, Meta(gt=-1, le=1000)]

BUILT_IN = (CLICK, VALUE)

_WEEK_S = 7 * 86_400  # The ad platforms' usual window for attributing a conversion to a click.


class Prior(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What is believed of an arm before its data: `clicks` clicks at `rate`, or the pooled rate."""

    clicks: Annotated[float, Meta(gt=0, le=1e9)] = 1.0
    rate: Annotated[float, Meta(gt=0, le=1e9)] | None = None


class Outcome(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Something that may follow an impression or its click, within `window_s` of it."""

    name: OutcomeName
    after: Literal["impression", "click"] = "impression"
    window_s: Annotated[float, Meta(gt=0, le=MAX_OUTCOME_WINDOW_S)] | None = None


class Guardrail(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Bounds on an outcome per impression, relative to the control's: 0.2 is 20% more."""

    outcome: OutcomeName
    min_lift: _Lift | None = None
    max_lift: _Lift | None = None


class Rules(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    practical_difference: Annotated[float, Meta(ge=1e-9, le=1)] = 0.001
    stop_threshold: Annotated[float, Meta(gt=0.5, lt=1)] | None = 0.95
    click_window_s: Annotated[float, Meta(gt=0, le=MAX_CLICK_WINDOW_S)] = 1800
    replicates: Annotated[int, Meta(ge=2, le=MAX_REPLICATES)] = 100
    reward: OutcomeName = "click"
    policy: PolicyName = "bootstrap"
    floor: Annotated[float, Meta(ge=0, le=0.5)] | None = None
    prior: Prior = Prior()
    min_duration_s: Seconds = 86_400
    half_life_s: Annotated[float, Meta(gt=0, le=1e9)] | None = None
    exploration: Annotated[float, Meta(gt=0, le=10)] = 1.0
    tolerance: Annotated[float, Meta(ge=0.001, le=1)] = 0.05
    watch: Annotated[float, Meta(ge=0, le=0.5)] = 0.01
    outcomes: Annotated[tuple[Outcome, ...], Meta(max_length=MAX_OUTCOMES)] = ()
    guardrails: Annotated[tuple[Guardrail, ...], Meta(max_length=2 * MAX_OUTCOMES)] = ()

    @property
    def forced_impressions(self) -> int:
        return math.ceil(1 / self.practical_difference)

    @property
    def outcome_names(self) -> tuple[str, ...]:
        """An outcome's counts are stored under its position here."""
        return (*BUILT_IN, *(outcome.name for outcome in self.outcomes))

    def window_s(self, outcome: Outcome) -> float:
        """From the impression or the click, whichever it follows."""
        return outcome.window_s or (_WEEK_S if outcome.after == "click" else self.click_window_s)

    def closes_after_s(self, name: str) -> float:
        """The longest time from an impression to an event of this outcome that still counts."""
        for outcome in self.outcomes:
            if outcome.name == name:
                return self.window_s(outcome) + self.click_window_s * (outcome.after == "click")
        return self.click_window_s
