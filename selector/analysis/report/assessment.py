"""The slow recomputation: one pure function from counts to report, belief and verdict."""

from dataclasses import dataclass

import numpy as np

from selector.analysis.learning import belief_from, live_arms
from selector.analysis.report.lifts import gain_over_even_split, holdout_of, lift_of, live_names
from selector.analysis.report.schema import ArmReport, Curve, Report, State, Warning
from selector.analysis.report.verdicts import closed_view, established, judge
from selector.analysis.report.warnings import find_warnings
from selector.bandit.belief import Belief
from selector.bandit.contextual.segments import Segment, segments
from selector.bandit.counts.tally import Tally
from selector.bandit.inference.comparison import Standing, standing, value_remaining
from selector.bandit.inference.estimate import Estimate, estimate
from selector.bandit.inference.posterior import Posterior
from selector.experiments.experiment import Experiment, Verdict
from selector.policy.document import traffic_shares


@dataclass(frozen=True)
class Assessment:
    report: Report  # Of the experiment as given: a new verdict shows once it has been recorded.
    belief: Belief
    verdict: Verdict | None  # Set only if the experiment should stop now.
    warnings: list[Warning]


def assess(
    experiment: Experiment, tally: Tally, holdout: Tally | None, now: float, watermark: float
) -> Assessment:
    """`watermark` is the time up to which both input topics have been counted."""
    options, live = experiment.options, live_arms(experiment)
    known = estimate(tally, options, live)
    belief, posterior = belief_from(experiment, known), known.posterior.pick(live)
    ranks, closed = standing(posterior), closed_view(experiment, known, watermark)
    warnings = find_warnings(experiment, known, watermark)
    outcome = judge(experiment, closed, ranks.pbest, warnings, now)
    arms = _arms(experiment, known, ranks, belief, now)
    leader, started = int(ranks.leader), bool(len(tally.starts))
    gain = gain_over_even_split(experiment, tally, known.posterior.mean)
    final = experiment.verdict if experiment.verdict and experiment.verdict.promoted else None
    report = Report(
        name=experiment.name,
        revision=experiment.revision,
        state=_state(experiment, arms),
        winner=final.winner if final else None,
        stop_reason=final.reason if final else None,
        arms=arms,
        impressions=sum(arm.impressions for arm in arms),
        clicks=sum(arm.clicks for arm in arms),
        forced_impressions=options.forced_impressions,
        leader=live_names(experiment)[leader] if started else None,
        lift=lift_of(experiment, posterior, leader) if started else None,
        lift_established=established(experiment, closed, leader),
        value_remaining=float(value_remaining(posterior, ranks.leader)) if started else None,
        why_not_stopped="It is about to stop." if isinstance(outcome, Verdict) else outcome,
        clicks_gained=gain if options.reward == "click" else None,
        value_gained=gain if options.reward == "value" else None,
        holdout=holdout_of(experiment, tally, holdout, watermark),
        verdict=experiment.verdict,
        pinned=experiment.pinned,
        exclusions=experiment.exclusions,
        warnings=warnings,
        segments=_segments(experiment, tally, belief),
        options=options,
        created_at=experiment.created_at,
    )
    return Assessment(report, belief, outcome if isinstance(outcome, Verdict) else None, warnings)


def _state(experiment: Experiment, arms: list[ArmReport]) -> State:
    if experiment.archived:
        return "archived"
    if experiment.verdict and experiment.verdict.promoted:
        return "stopped"
    if experiment.paused_shares is not None:
        return "paused"
    return "measuring" if any(arm.measuring for arm in arms) else "running"


def _arms(
    experiment: Experiment, known: Estimate, ranks: Standing, belief: Belief, now: float
) -> list[ArmReport]:
    tally, posterior = known.tally, known.posterior
    pbest = np.zeros(len(experiment.arms))
    pbest[live_arms(experiment)] = ranks.pbest
    shown, clicks = tally.impressions.sum(axis=0).tolist(), tally.clicks.sum(axis=0).tolist()
    values, intervals = tally.rewards.sum(axis=0).tolist(), posterior.interval().tolist()
    losses = np.maximum(ranks.best - posterior.mean, 0).tolist()
    shares, curves = traffic_shares(experiment, belief, now), _curves(posterior)
    return [
        ArmReport(
            name=arm.name,
            impressions=shown[row],
            clicks=clicks[row],
            ctr=clicks[row] / max(shown[row], 1),
            interval=tuple(intervals[row]),
            pbest=round(float(pbest[row]), 12),
            expected_loss=losses[row],
            probability=float(shares[arm.name]),
            posterior=curves[row],
            value=values[row] if experiment.options.reward == "value" else None,
            measuring=arm.live and bool(belief.measuring[row]),
            retired=arm.retired,
            disabled=arm.disabled,
            payload=arm.payload,
        )
        for row, arm in enumerate(experiment.arms)
    ]


def _curves(posterior: Posterior) -> list[Curve]:
    moments = list(zip(posterior.mean.tolist(), posterior.sd.tolist(), strict=True))
    if posterior.size is None:
        return [Curve("normal", mean, sd) for mean, sd in moments]
    return [
        Curve("beta", mean, sd, mean * size, (1 - mean) * size)
        for (mean, sd), size in zip(moments, posterior.size.tolist(), strict=True)
    ]


def _segments(experiment: Experiment, tally: Tally, belief: Belief) -> list[Segment]:
    if tally.xx is None or belief.models is None:
        return []
    names = [arm.name for arm in experiment.arms]
    rows = [row for row, arm in enumerate(experiment.arms) if arm.live]
    return segments(experiment.options.features, tally.xx, belief.models, names, rows)
