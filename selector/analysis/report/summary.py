"""An experiment as a row of a list, and what about it needs an operator's attention."""

from collections.abc import Iterable
from typing import Self, get_args

import msgspec
from msgspec import Struct

from selector.analysis.report.schema import Lift, Report, State, WarningKind
from selector.bandit.counts.periods import DAY_S
from selector.experiments.experiment import Experiment, StopReason

FAILED = "judge_failed"  # The evaluator could not assess it.
ATTENTION_KINDS: tuple[str, ...] = (*get_args(WarningKind), FAILED, "verdict_waiting", "reopened")
REOPENED_S = DAY_S  # A reopening needs attention this long, unless a new verdict comes first.
_ARMS_SHOWN = 10


class ArmSummary(Struct, frozen=True, gc=False):
    name: str
    row: int  # Its position among the report's arms.
    pbest: float
    probability: float


class Summary(Struct, kw_only=True):
    """Its figures are the report's. An experiment that cannot be assessed has none."""

    name: str
    revision: int
    created_at: float
    state: State
    attention: tuple[str, ...] = ()
    reward: str
    winner: str | None
    stop_reason: StopReason | None
    verdict_for: str | None  # The winner of a verdict that waits for an operator.
    pinned: str | None
    arm_count: int  # Without the retired ones.
    impressions: int | None = None
    clicks: int | None = None
    leader: str | None = None
    pbest: float | None = None  # Of the winner, or else the leader.
    lift: Lift | None = None
    lift_established: bool = False
    gained: float | None = None  # In the reward's units.
    gained_interval: tuple[float, float] | None = None
    days_to_verdict: float | None = None
    arms: list[ArmSummary] = []  # The ten likeliest to be best, in the report's order.


class StoredSummary(Struct, array_like=True):
    """With what the next evaluator of the experiment needs to know of the last."""

    summary: Summary
    published: int = 0  # A hash of the last report on the pbest topic.
    trend_at: float = 0

    def is_of(self, experiment: Experiment) -> bool:
        return (self.summary.created_at, self.summary.revision) == experiment.version

    def encode(self) -> bytes:
        return msgspec.msgpack.encode(self)

    @classmethod
    def decode(cls, stored: bytes | None) -> Self | None:
        return msgspec.msgpack.decode(stored, type=cls) if stored else None


def summarise(experiment: Experiment, report: Report | None) -> Summary:
    verdict = experiment.verdict
    final = verdict if verdict and verdict.promoted else None
    summary = Summary(
        name=experiment.name,
        revision=experiment.revision,
        created_at=experiment.created_at,
        state=report.state if report else state_of(experiment, measuring=False),
        reward=experiment.options.reward,
        winner=final.winner if final else None,
        stop_reason=final.reason if final else None,
        verdict_for=verdict.winner if verdict and not final and not experiment.archived else None,
        pinned=experiment.pinned,
        arm_count=sum(not arm.retired for arm in experiment.arms),
    )
    return _with_figures(summary, report) if report else summary


def _with_figures(summary: Summary, report: Report) -> Summary:
    arms, first = report.arms, report.winner or report.leader
    rows = [row for row, arm in enumerate(arms) if not arm.retired]
    rows = sorted(sorted(rows, key=lambda row: -arms[row].pbest)[:_ARMS_SHOWN])
    return msgspec.structs.replace(
        summary,
        impressions=report.impressions,
        clicks=report.clicks,
        leader=report.leader,
        pbest=next((arm.pbest for arm in arms if arm.name == first), None),
        lift=report.lift,
        lift_established=report.lift_established,
        gained=report.value_gained if report.clicks_gained is None else report.clicks_gained,
        gained_interval=report.gained_interval,
        days_to_verdict=report.days_to_verdict,
        arms=[ArmSummary(arms[r].name, r, arms[r].pbest, arms[r].probability) for r in rows],
    )


def state_of(experiment: Experiment, measuring: bool) -> State:
    if experiment.archived:
        return "archived"
    if experiment.verdict and experiment.verdict.promoted:
        return "stopped"
    if experiment.paused_shares is not None:
        return "paused"
    return "measuring" if measuring else "running"


def attention_of(experiment: Experiment, warnings: Iterable[str], now: float) -> tuple[str, ...]:
    verdict, reopened = experiment.verdict, experiment.reopened
    if experiment.archived:
        return ()
    if verdict and not verdict.promoted:
        return (*warnings, "verdict_waiting")
    if reopened and not verdict and now < reopened.at + REOPENED_S:
        return (*warnings, "reopened")
    return tuple(warnings)
