"""Whether an experiment should stop now, and if not, why not."""

from dataclasses import dataclass

import numpy as np

from selector.analysis.learning import live_arms
from selector.analysis.report.lifts import control_row, lift_of, live_names
from selector.analysis.report.schema import Warning
from selector.analysis.report.warnings import HOLD_THE_VERDICT
from selector.bandit.arrays import Floats
from selector.bandit.counts.tally import Tally
from selector.bandit.inference import stopping
from selector.bandit.inference.comparison import lift_established, value_remaining
from selector.bandit.inference.estimate import Estimate, closed_part, estimate
from selector.bandit.inference.posterior import Posterior
from selector.experiments.experiment import Experiment, Verdict


@dataclass(frozen=True)
class Closed:
    """The periods whose click window has closed, and what they say of the live arms."""

    tally: Tally
    posterior: Posterior


def closed_view(experiment: Experiment, known: Estimate, watermark: float) -> Closed:
    live = live_arms(experiment)
    closed = closed_part(known.tally, watermark - experiment.options.click_window_s)
    if closed is not known.tally:
        known = estimate(closed, experiment.options, live)
    return Closed(closed, known.posterior.pick(live))


def judge(
    experiment: Experiment, closed: Closed, pbest_now: Floats, warnings: list[Warning], now: float
) -> Verdict | str | None:
    """A new verdict, or the reason why there is none. None if there is nothing left to decide."""
    if experiment.archived or (experiment.verdict and experiment.verdict.promoted):
        return None
    threshold = experiment.options.stop_threshold
    if threshold is None:
        return "It never stops by itself: stop_threshold is null."
    if reason := _barred(experiment) or _held(warnings) or _too_early(experiment, closed, now):
        return reason
    ruling = stopping.rule(closed.posterior, pbest_now, threshold)
    if ruling.best or ruling.alike:
        return _verdict(experiment, closed, ruling, now)
    return _undecided(live_names(experiment)[int(ruling.leader)], ruling)


def _barred(experiment: Experiment) -> str | None:
    if experiment.verdict:
        return f"{experiment.verdict.winner!r} has won, and waits for an operator to promote it."
    if experiment.options.features:
        return "With features, each context has its own best arm, so there is no single winner."
    if experiment.paused_shares is not None:
        return "It is paused."
    if experiment.pinned is not None:
        return f"It is pinned to {experiment.pinned!r}."
    if len(live_names(experiment)) < 2:
        return "It has only one live arm, so there is nothing to compare."
    return None


def _held(warnings: list[Warning]) -> str | None:
    holds = (warning for warning in warnings if warning.kind in HOLD_THE_VERDICT)
    return next((f"The verdict is on hold. {warning.message}" for warning in holds), None)


def _too_early(experiment: Experiment, closed: Closed, now: float) -> str | None:
    options, tally = experiment.options, closed.tally
    forced = options.forced_impressions
    whose = f"whose click window of {options.click_window_s:,.10g} s has closed"
    shown = tally.impressions.sum(axis=0)[live_arms(experiment)]
    if shown.min() < forced:
        name = live_names(experiment)[int(shown.argmin())]
        return f"Each arm needs {forced:,} impressions {whose}; {name!r} has {shown.min():,}."
    if now < experiment.created_at + options.min_duration_s:
        return f"It runs for at least {options.min_duration_s:,.0f} s (min_duration_s)."
    if experiment.resumed_at is not None:
        fresh = int(tally.impressions[tally.starts >= experiment.resumed_at].sum())
        if fresh < (needed := forced * len(shown)):
            return f"Reopened, it needs {needed:,} new impressions {whose}; it has {fresh:,}."
    return None


def _undecided(leader: str, ruling: stopping.Ruling) -> str:
    if ruling.clicks < stopping.MIN_CLICKS:
        return (
            f"{leader!r} leads, but on what is worth {int(ruling.clicks)} independent clicks with "
            f"a closed window; a verdict needs {stopping.MIN_CLICKS}."
        )
    if ruling.pbest < ruling.needed:
        return (
            f"On closed click windows {leader!r} is {ruling.pbest:.2%} likely to be best; "
            f"with these clicks and this lead a verdict needs {ruling.needed:.2%}."
        )
    return (
        f"{leader!r} is best on closed click windows, but the newer impressions do not yet agree."
    )


def _verdict(
    experiment: Experiment, closed: Closed, ruling: stopping.Ruling, now: float
) -> Verdict:
    posterior, leader = closed.posterior, ruling.leader
    lift = lift_of(experiment, posterior, int(leader))
    evidence = {
        "pbest": float(ruling.pbest),
        "impressions": int(closed.tally.impressions.sum()),
        "clicks": int(closed.tally.clicks.sum()),
        "closed_to": int(closed.tally.ends[-1]),
        "lift": lift and lift.estimate,
        "lift_interval": lift and list(lift.interval),
        "lift_over": lift and lift.over,
        "lift_established": established(experiment, closed, int(leader)),
        "value_remaining": float(value_remaining(posterior, leader)),
    }
    return Verdict(
        winner=live_names(experiment)[int(leader)],
        reason="pbest" if ruling.best else "no_difference",
        at=now,
        promoted=experiment.options.on_verdict == "promote",
        evidence=evidence,
    )


def established(experiment: Experiment, closed: Closed, leader: int) -> bool:
    """Whether the lift that is reported for this live arm is proven."""
    over = control_row(experiment, leader)
    return bool(lift_established(closed.posterior, np.asarray(leader), over))
