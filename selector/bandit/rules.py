"""The settings of an experiment that the statistics read."""

import math
from typing import Annotated, Literal

from msgspec import Meta, Struct

from selector.limits import MAX_CLICK_WINDOW_S, MAX_REPLICATES

PolicyName = Literal["bootstrap", "beta", "gaussian", "epsilon-greedy", "ucb1", "even"]
Seconds = Annotated[float, Meta(ge=0, le=1e9)]


class Prior(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What is believed of an arm before its data: `clicks` clicks at `rate`, or the pooled rate."""

    clicks: Annotated[float, Meta(gt=0, le=1e9)] = 1.0
    rate: Annotated[float, Meta(gt=0, le=1e9)] | None = None


class Rules(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    practical_difference: Annotated[float, Meta(ge=1e-9, le=1)] = 0.001
    stop_threshold: Annotated[float, Meta(gt=0.5, lt=1)] | None = 0.95
    click_window_s: Annotated[float, Meta(gt=0, le=MAX_CLICK_WINDOW_S)] = 1800
    replicates: Annotated[int, Meta(ge=2, le=MAX_REPLICATES)] = 100
    reward: Literal["click", "value"] = "click"
    policy: PolicyName = "bootstrap"
    floor: Annotated[float, Meta(ge=0, le=0.5)] | None = None
    prior: Prior = Prior()
    min_duration_s: Seconds = 0
    half_life_s: Annotated[float, Meta(gt=0, le=1e9)] | None = None
    exploration: Annotated[float, Meta(gt=0, le=10)] = 1.0

    @property
    def forced_impressions(self) -> int:
        return math.ceil(1 / self.practical_difference)
