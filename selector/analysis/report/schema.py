"""The report as it is published. Rates are rewards per impression: clicks, or their value."""

from typing import Any, Literal

from msgspec import Struct

from selector.bandit.contextual.segments import Segment
from selector.experiments.experiment import Exclusion, Options, StopReason, Verdict

State = Literal["measuring", "running", "paused", "stopped", "archived"]
WarningKind = Literal["tiring_arm", "traffic_mismatch", "click_silence", "click_surge"]


class Curve(Struct, frozen=True, omit_defaults=True):
    """An arm's posterior: Beta(alpha, beta) for a click rate, normal for a value."""

    family: Literal["beta", "normal"]
    mean: float
    sd: float
    alpha: float | None = None
    beta: float | None = None


class ArmReport(Struct, kw_only=True):
    name: str
    impressions: int
    clicks: int
    ctr: float  # clicks / impressions, or 0
    interval: tuple[float, float]  # 95%, of `posterior`
    pbest: float
    expected_loss: float
    probability: float
    posterior: Curve | None = None  # Allows for drift, repeat visitors, forgetting and the prior.
    value: float | None = None  # The clicks' total value, where that is the reward.
    measuring: bool = False
    retired: bool = False
    disabled: bool = False
    payload: Any = None


class Lift(Struct, frozen=True, kw_only=True):
    """How far the leader is above the control, or else the runner-up: 0.1 is 10% better."""

    arm: str
    over: str
    estimate: float
    interval: tuple[float, float]


class Holdout(Struct, frozen=True, kw_only=True):
    """The held-out units, and how far all the other traffic is above them."""

    impressions: int
    clicks: int
    ctr: float
    lift: float | None = None  # None until both have had impressions.
    interval: tuple[float, float] | None = None
    lift_established: bool = False


class Warning(Struct, frozen=True):
    kind: WarningKind
    arm: str | None
    message: str


class Report(Struct, kw_only=True):
    """Holds no time of its own making, so it changes only when something has happened."""

    name: str
    revision: int
    state: State
    winner: str | None
    stop_reason: StopReason | None
    arms: list[ArmReport]
    impressions: int
    clicks: int
    forced_impressions: int  # per arm
    leader: str | None  # The live arm most likely to be best.
    lift: Lift | None
    lift_established: bool  # Anytime-valid, on impressions whose click window has closed.
    value_remaining: float | None
    why_not_stopped: str | None
    clicks_gained: float | None  # Estimated, over an even split.
    value_gained: float | None  # The same, where the reward is value.
    holdout: Holdout | None
    verdict: Verdict | None  # Also one that waits for an operator.
    pinned: str | None
    exclusions: tuple[Exclusion, ...]
    warnings: list[Warning]
    segments: list[Segment]  # The best arm in each category of each feature.
    options: Options
    created_at: float
