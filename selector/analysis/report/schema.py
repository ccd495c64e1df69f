"""The report as it is published. Rates are rewards per impression."""

from typing import Any, Literal

from msgspec import Struct

from selector.bandit.contextual.segments import Segment
from selector.experiments.experiment import Exclusion, Options, Reopening, StopReason, Verdict

State = Literal["measuring", "running", "paused", "stopped", "archived"]
WarningKind = Literal[
    "tiring_arm",
    "traffic_mismatch",
    "click_silence",
    "click_surge",
    "click_drop",
    "events_lost",
    "guardrail",
    "no_values",
    "not_compared",
]


class Curve(Struct, frozen=True, omit_defaults=True):
    """An arm's posterior: Beta(alpha, beta) for a click rate, normal for a value."""

    family: Literal["beta", "normal"]
    mean: float
    sd: float
    alpha: float | None = None
    beta: float | None = None


class OutcomeReport(Struct, frozen=True):
    events: int
    total: float
    rate: float  # Per impression, once all that is still to come has come.
    interval: tuple[float, float]  # 95%, of `rate`
    to_come: float  # The estimated share of these impressions' events that has not yet arrived.

    @classmethod
    def of(
        cls, events: float, total: float, rate: float, low: float, high: float, to_come: float
    ) -> OutcomeReport:
        return cls(round(events), round(total, 6), rate, (low, high), round(to_come, 3))


class GuardrailReport(Struct, frozen=True, kw_only=True):
    outcome: str
    min_lift: float | None
    max_lift: float | None
    lift: float  # Over the control.
    interval: tuple[float, float]
    state: Literal["open", "passed", "breached"]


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
    value: float | None = None  # The total reward where that is not clicks, or revenue from bids.
    outcomes: dict[str, OutcomeReport] = {}
    guardrails: list[GuardrailReport] = []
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
    span: tuple[int, int] | None = None  # The impressions concerned, in epoch seconds.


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
    days_to_verdict: float | None  # A rough estimate, at the traffic so far.
    clicks_gained: float | None  # Over an even split, by inverse propensity scoring.
    value_gained: float | None  # The same, where the reward is not clicks.
    gained_interval: tuple[float, float] | None  # 95%, of whichever of those is given.
    holdout: Holdout | None
    verdict: Verdict | None  # Also one that waits for an operator.
    reopened: Reopening | None  # The last time that the service set a verdict or evidence aside.
    pinned: str | None
    exclusions: tuple[Exclusion, ...]
    warnings: list[Warning]
    segments: list[Segment]  # The best arm in each category of each feature.
    options: Options
    created_at: float
