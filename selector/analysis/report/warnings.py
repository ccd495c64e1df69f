"""What an operator should know about an experiment's traffic, in words."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

import numpy as np

from selector.analysis.report.schema import Warning
from selector.bandit.arrays import TINY, Floats
from selector.bandit.counts.tally import CLICK, VALUE
from selector.bandit.decision import Decision
from selector.bandit.inference import anomalies
from selector.bandit.inference.stopping import MIN_EVENTS
from selector.bandit.matching import floor_for
from selector.experiments.experiment import Experiment

HOLD_THE_VERDICT = ("click_silence", "click_surge", "events_lost")
_SETTLING_S = 30  # For a change to reach every client, and its last impressions to be shown.
_RECENT_PERIODS = 128

_Found = Iterator[tuple[int, Warning]]  # With the experiment's place in the batch.


def find_warnings(experiments: Sequence[Experiment], decision: Decision) -> list[list[Warning]]:
    found: list[list[Warning]] = [[] for _ in experiments]
    for test in (_silence, _jumps, _lost, _breaches, _tiring, _mismatches, _unusable):
        for member, warning in test(experiments, decision):
            found[member] += [] if experiments[member].archived else [warning]
    return found


def _silence(_: Sequence[Experiment], decision: Decision) -> _Found:
    first = decision.troubles.silent_from
    for member in np.flatnonzero(first >= 0).tolist():
        message = (
            f"No impression since {utc(decision.tally.starts_s[member, first[member]])} has been "
            "clicked, which is very unlikely. Check that clicks reach their topic with the right "
            "decision_id."
        )
        start, end = (
            decision.tally.starts_s[member, first[member]],
            decision.tally.ends_s[member, -1],
        )
        yield member, Warning("click_silence", None, message, (int(start), int(end)))


def _jumps(experiments: Sequence[Experiment], decision: Decision) -> _Found:
    tally, troubles = decision.tally, decision.troubles
    for jump in (troubles.surge, troubles.drop):
        for member in np.flatnonzero(jump.found).tolist():
            arms, row, factor = experiments[member].arms, jump.arm[member], jump.factor[member]
            name = arms[row].name if row < len(arms) else None
            start, end = (
                tally.starts_s[member, jump.first[member]],
                tally.ends_s[member, jump.last[member]],
            )
            span, whose = (int(start), int(end)), "the traffic" if name is None else repr(name)
            was = f"From {utc(start)} to {utc(end)}, {whose} was clicked"
            if jump is troubles.surge:
                message = (
                    f"{was} {factor:.0f} times as often as before. If a bot did that, exclude it."
                )
                yield member, Warning("click_surge", name, message, span)
            elif troubles.silent_from[member] < 0:
                message = f"{was} {factor:.0%} as often as before. Check the model and its clicks."
                yield member, Warning("click_drop", name, message, span)


def _lost(_: Sequence[Experiment], decision: Decision) -> _Found:
    tally = decision.tally
    for member in np.flatnonzero(decision.troubles.events_lost).tolist():
        message = (
            f"{tally.lost[member]:,.0f} events, {tally.lost_share[member]:.0%} of their kind, came "
            "late or found no impression. Fix their producer, and exclude the time that it failed."
        )
        yield member, Warning("events_lost", None, message)


def _breaches(experiments: Sequence[Experiment], decision: Decision) -> _Found:
    for check in decision.checks:
        for member, row in np.argwhere(check.breached).tolist():
            experiment, guardrail = experiments[member], check.guardrail
            name, (lift, low, high) = experiment.arms[row].name, check.lifts[member, row]
            too_high = guardrail.max_lift is not None and lift > guardrail.max_lift
            bound = guardrail.max_lift if too_high else guardrail.min_lift
            message = (
                f"{name!r} has {lift:+.1%} {guardrail.outcome} ({low:+.1%} to {high:+.1%}) against "
                f"{experiment.options.control!r}, past its guardrail of {bound:+.1%}. It gets only "
                "the floor, and cannot win."
            )
            yield member, Warning("guardrail", name, message)


def _tiring(experiments: Sequence[Experiment], decision: Decision) -> _Found:
    if experiments[0].options.features:
        return  # An arm's rate also falls when it comes to specialise in a hard segment.
    for member, row in np.argwhere(decision.troubles.tiring).tolist():
        name = experiments[member].arms[row].name
        message = f"The click rate of {name} has fallen, and by more than the other arms'."
        yield member, Warning("tiring_arm", name, message)


def _mismatches(experiments: Sequence[Experiment], decision: Decision) -> _Found:
    tally, live, options = decision.tally, decision.state.live, experiments[0].options
    if not tally.weights.any():
        return
    shown = tally.impressions.any(axis=-1)
    recent = shown.cumsum(axis=1) > shown.sum(axis=1, keepdims=True) - _RECENT_PERIODS
    recent &= tally.starts_s >= np.array([[_matching_since(each)] for each in experiments])
    recent &= tally.ends_s <= decision.watermark  # Later ones may lack a partition of one arm.
    counted = recent[..., None] & live[:, None]
    floors = np.array([[floor_for(options.floor, arms)] for arms in live.sum(axis=-1).tolist()])
    caps = np.array([[arm.max_share for arm in each.arms] for each in experiments])
    heaviest = live / (live.sum(axis=-1, keepdims=True) * np.minimum(floors, caps) + TINY**0.5)
    visits = _visits(tally.counts) if options.sticky else np.ones(len(live))
    ratios = anomalies.mismatches(
        tally.weights * counted, tally.squared_weights * counted, heaviest, visits
    )
    for member, row in np.argwhere(ratios != 1).tolist():
        name = experiments[member].arms[row].name
        message = (
            f"Next to the busiest arm, {name} has {ratios[member, row]:.0%} of the impressions "
            "that its probabilities call for. Look for lost or relabelled impressions."
        )
        yield member, Warning("traffic_mismatch", name, message)


def _matching_since(experiment: Experiment) -> float:
    """Only periods in which every live arm had a chance at every request can be compared."""
    promoted = experiment.verdict is not None and experiment.verdict.promoted
    held = experiment.pinned is not None or experiment.paused_shares is not None
    if promoted or held or experiment.options.mode == "observe":
        return np.inf
    changes = [arm.added_at + arm.ramp_s for arm in experiment.arms if arm.ramp_s and arm.live]
    if experiment.revision > 1:
        changes.append(experiment.changed_at)
    return max(changes, default=-np.inf) + _SETTLING_S


def _visits(counts: Floats) -> Floats:
    """Sticky units come back to the same arm, which makes the split that much noisier."""
    squares = ((2 * counts[..., 1:] - counts[..., :1]) ** 2).mean(axis=-1).sum(axis=-1)
    return np.asarray(np.maximum(squares / (counts[..., 0].sum(axis=-1) + 1), 1))


def _unusable(_: Sequence[Experiment], decision: Decision) -> _Found:
    """Clicks come, and teach nothing."""
    clicks = decision.measure(CLICK)
    enough = clicks.totals.sum(axis=-1) >= MIN_EVENTS / 5
    if decision.rules.reward == VALUE:
        for member in np.flatnonzero(enough & ~decision.reward.counts.totals.any(axis=(1, 2))):
            message = "The reward is value, but no click has had a `value`, nor its ad a `bid`."
            yield int(member), Warning("no_values", None, message)
    uncompared = enough & ~decision.tally.compared.any(axis=(1, 2, 3))
    if clicks.counts.pairs:
        uncompared[clicks.counts.pairs.members] = False
    for member in np.flatnonzero(uncompared & ((clicks.shown > 0).sum(axis=-1) > 1)):
        message = (
            "Every impression is restricted and has no rival, so no two arms can be compared. "
            "Publish select's own decision_id, or its `rival` and `rival_weight`."
        )
        yield int(member), Warning("not_compared", None, message)


def utc(epoch_s: float) -> str:
    return datetime.fromtimestamp(float(epoch_s), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
