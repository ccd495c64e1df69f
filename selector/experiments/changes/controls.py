"""What an operator can do to an experiment."""

import math

import numpy as np
from msgspec.structs import replace

from selector.bandit.counts.periods import PERIODS
from selector.errors import AdpickError, Conflict, NotFound, TooLarge
from selector.experiments.experiment import Arm, Exclusion, Experiment, Reopening, Verdict
from selector.limits import MAX_EXCLUSIONS


def pause(experiment: Experiment, shares: dict[str, float]) -> Experiment:
    """Freezes the traffic at `shares`. Counting goes on."""
    _require_open(experiment)
    if experiment.verdict and experiment.verdict.promoted:
        raise Conflict(f"{experiment.name!r} has stopped, so its traffic is already fixed")
    if experiment.paused_shares is not None:
        return experiment
    return replace(experiment, paused_shares=shares)


def resume(experiment: Experiment, now: float) -> Experiment:
    """Ends a pause, and sets a verdict aside."""
    _require_open(experiment)
    resumed_at = now if experiment.verdict else experiment.resumed_at
    return replace(experiment, paused_shares=None, verdict=None, resumed_at=resumed_at)


def stop(experiment: Experiment, winner: str, now: float, named: bool = True) -> Experiment:
    """Gives `winner` the traffic. A verdict for the same arm keeps its reason and evidence."""
    _require_live(experiment, winner)
    verdict = experiment.verdict
    if verdict is None or verdict.winner != winner:
        verdict = Verdict(winner=winner, reason="manual", at=now)
    if named and verdict.watched:
        verdict = replace(verdict, named=True)
    return replace(
        experiment, verdict=replace(verdict, promoted=True), paused_shares=None, pinned=None
    )


def reopen(experiment: Experiment, reopening: Reopening) -> Experiment:
    """The service's own step, when its verdict or its older evidence no longer holds."""
    return replace(experiment, verdict=None, reopened=reopening)


def archive(experiment: Experiment) -> Experiment:
    return replace(experiment, archived=True, idle=False)


def delete(experiment: Experiment) -> Experiment:
    """The tombstone. Only an archived experiment can go, so that no one step loses live data."""
    if not experiment.archived:
        raise Conflict(f"{experiment.name!r} is not archived: archive it first")
    kept = ("name", "options", "created_at", "number", "revision", "changed_at", "template")
    fields = {field: getattr(experiment, field) for field in kept}
    return Experiment(**fields, arms=(), archived=True, deleted=True)


def disable(experiment: Experiment, arm: str) -> Experiment:
    """Takes an arm out of the traffic, even a pinned one or the winner."""
    _require_arm(experiment, arm)
    if not any(other.live for other in experiment.arms if other.name != arm):
        raise Conflict(f"{arm!r} is the last live arm: without it every select would fail")
    pinned = None if experiment.pinned == arm else experiment.pinned
    return replace(experiment, arms=_switched(experiment, arm, disabled=True), pinned=pinned)


def enable(experiment: Experiment, arm: str) -> Experiment:
    _require_arm(experiment, arm)
    return replace(experiment, arms=_switched(experiment, arm, disabled=False))


def pin(experiment: Experiment, arm: str) -> Experiment:
    _require_live(experiment, arm)
    return replace(experiment, pinned=arm)


def unpin(experiment: Experiment) -> Experiment:
    _require_open(experiment)
    return replace(experiment, pinned=None)


def exclude(experiment: Experiment, start: float, end: float, now: float) -> Experiment:
    """Takes a span out of the statistics, widened to whole periods, and reopens the verdict."""
    _require_span(experiment, start, end)
    if any(span.start <= start and end <= span.end for span in experiment.exclusions):
        return experiment
    if len(experiment.exclusions) >= MAX_EXCLUSIONS:
        raise TooLarge(f"an experiment has at most {MAX_EXCLUSIONS} excluded spans")
    seconds = np.array([math.floor(start), math.ceil(end) - 1])
    starts, ends = PERIODS.bounds(seconds, int(now), experiment.cuts)
    span = Exclusion(start=int(starts[0]), end=int(ends[1]))
    return replace(
        experiment, exclusions=(*experiment.exclusions, span), verdict=None, reopened=None
    )


def include(experiment: Experiment, start: float, end: float) -> Experiment:
    """Undoes every exclusion that overlaps a span, or only the one that equals it."""
    _require_span(experiment, start, end)
    kept = tuple(span for span in experiment.exclusions if span.end <= start or end <= span.start)
    others = tuple(span for span in experiment.exclusions if (span.start, span.end) != (start, end))
    if others != experiment.exclusions:
        kept = others
    if kept == experiment.exclusions:
        return experiment
    return replace(experiment, exclusions=kept, verdict=None, reopened=None)


def _switched(experiment: Experiment, name: str, *, disabled: bool) -> tuple[Arm, ...]:
    return tuple(
        replace(arm, disabled=disabled) if arm.name == name else arm for arm in experiment.arms
    )


def _require_open(experiment: Experiment) -> None:
    if experiment.archived:
        raise Conflict(f"{experiment.name!r} is archived", "archived")


def _require_span(experiment: Experiment, start: float, end: float) -> None:
    _require_open(experiment)
    if start >= end:
        raise AdpickError("a span must end after it starts")


def _require_arm(experiment: Experiment, name: str) -> Arm:
    _require_open(experiment)
    for arm in experiment.arms:
        if arm.name == name:
            return arm
    raise NotFound(f"{experiment.name!r} has no arm {name!r}", "unknown_arm")


def _require_live(experiment: Experiment, name: str) -> None:
    arm = _require_arm(experiment, name)
    if not arm.live:
        raise Conflict(f"arm {name!r} is {'retired' if arm.retired else 'disabled'}")
