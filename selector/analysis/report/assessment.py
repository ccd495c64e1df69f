"""The slow recomputation: one pure function from counts to reports, beliefs and verdicts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from selector.analysis.learning import beliefs, decide
from selector.analysis.report.arms import ArmTable
from selector.analysis.report.lifts import Lifts, holdouts
from selector.analysis.report.schema import Report
from selector.analysis.report.summary import state_of
from selector.analysis.report.traffic import traffic
from selector.analysis.report.verdicts import Verdicts
from selector.analysis.report.warnings import find_warnings
from selector.bandit.arrays import Floats
from selector.bandit.belief import Belief
from selector.bandit.contextual.segments import Segment, segments
from selector.bandit.counts.tally import CLICK, Tally
from selector.bandit.decision import Decision
from selector.experiments.experiment import Experiment, Reopening, Verdict


@dataclass(frozen=True)
class Assessment:
    report: Report  # Of the experiment as given: a new verdict shows once it has been recorded.
    belief: Belief
    verdict: Verdict | None  # Set only if the experiment should stop now.
    reopening: Reopening | None  # Set only if its verdict or older evidence should be set aside.
    changes_at: float  # The watermark at which, with no new event, the report next changes.


def assess(
    experiments: Sequence[Experiment],
    tally: Tally,
    holdout: Tally | None,
    now: float,
    watermark: float,
) -> list[Assessment]:
    """The experiments share a `batch_key`. The input has been counted up to `watermark`."""
    decision = decide(experiments, tally, watermark)
    warnings = find_warnings(experiments, decision)
    held = holdouts(decision, holdout, experiments[0].options.holdout)
    learned, lifts, verdicts = (
        beliefs(experiments, decision),
        Lifts(decision),
        Verdicts(decision, now),
    )
    table = ArmTable(decision, traffic(experiments, decision, learned, now))
    changes_at, by_clicks = _next_change(decision).tolist(), decision.rules.reward == CLICK
    assessments = []
    for member, belief in enumerate(learned):
        experiment = experiments[member]
        arms = table.arms(member, experiment)
        impressions = sum(arm.impressions for arm in arms)
        ranked = impressions > 0 and not experiment.options.features
        final = experiment.verdict if experiment.verdict and experiment.verdict.promoted else None
        reopening = verdicts.reopening(member, experiment)
        verdict, why_not, days = verdicts.verdict(member, experiment, warnings[member])
        gain, gain_interval = lifts.gain(member)
        report = Report(
            name=experiment.name,
            revision=experiment.revision,
            state=state_of(experiment, any(arm.measuring for arm in arms)),
            winner=final.winner if final else None,
            stop_reason=final.reason if final else None,
            arms=arms,
            impressions=impressions,
            clicks=sum(arm.clicks for arm in arms),
            forced_impressions=experiment.options.forced_impressions,
            leader=lifts.leader(member, experiment) if ranked else None,
            lift=lifts.lift(member, experiment) if ranked else None,
            lift_established=ranked and lifts.established[member],
            value_remaining=lifts.value_remaining[member] if ranked else None,
            why_not_stopped=why_not,
            days_to_verdict=days,
            clicks_gained=gain if by_clicks else None,
            value_gained=None if by_clicks else gain,
            gained_interval=gain_interval,
            holdout=held[member],
            verdict=experiment.verdict,
            reopened=experiment.reopened,
            pinned=experiment.pinned,
            exclusions=experiment.exclusions,
            warnings=warnings[member],
            segments=_segments(experiment, tally, member, belief),
            options=experiment.options,
            created_at=experiment.created_at,
        )
        verdict = None if reopening else verdict
        assessments.append(Assessment(report, belief, verdict, reopening, changes_at[member]))
    return assessments


def _next_change(decision: Decision) -> Floats:
    """When a period next becomes old enough for a warning, a guardrail or a verdict."""
    rules, watermark = decision.rules, decision.watermark
    names = {CLICK, rules.reward, *(guardrail.outcome for guardrail in rules.guardrails)}
    ages = [decision.troubles.mature_after_s, *map(rules.closes_after_s, names)]
    ends = np.where(decision.tally.impressions.any(axis=-1), decision.tally.ends_s, -np.inf)
    moments = [ends + age for age in ages]
    moments += [ends + (watermark - decision.settled_s(name))[:, None] for name in names]
    return np.asarray(
        np.min(moments, axis=(0, 2), where=np.greater(moments, watermark), initial=np.inf)
    )


def _segments(experiment: Experiment, tally: Tally, member: int, belief: Belief) -> list[Segment]:
    if tally.xx is None or belief.models is None:
        return []
    names = [arm.name for arm in experiment.arms]
    rows = [row for row, arm in enumerate(experiment.arms) if arm.live]
    return segments(experiment.options.features, tally.xx[member], belief.models, names, rows)
