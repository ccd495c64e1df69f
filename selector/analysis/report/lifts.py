"""What the leader, and the system as a whole, have gained."""

import numpy as np

from selector.analysis.learning import live_arms
from selector.analysis.report.schema import Holdout, Lift
from selector.bandit.arrays import Floats
from selector.bandit.counts.tally import Tally
from selector.bandit.inference.comparison import lift_established, relative_lift
from selector.bandit.inference.estimate import closed_part, estimate
from selector.bandit.inference.posterior import Posterior
from selector.experiments.experiment import Experiment


def live_names(experiment: Experiment) -> list[str]:
    return [arm.name for arm in experiment.arms if arm.live]


def control_row(experiment: Experiment, leader: int) -> int | None:
    """The control's place among the live arms, unless it is the leader."""
    control, names = experiment.options.control, live_names(experiment)
    row = names.index(str(control)) if control is not None and str(control) in names else None
    return None if row == leader else row


def lift_of(experiment: Experiment, posterior: Posterior, leader: int) -> Lift | None:
    """`posterior` and `leader` are of the live arms."""
    names = live_names(experiment)
    if len(names) < 2:
        return None
    over = control_row(experiment, leader)
    if over is None:
        over = int(np.where(np.arange(len(names)) == leader, -np.inf, posterior.mean).argmax())
    lift, interval = relative_lift(posterior, leader, over)
    return Lift(arm=names[leader], over=names[over], estimate=lift, interval=interval)


def gain_over_even_split(experiment: Experiment, tally: Tally, rates: Floats) -> float:
    """Each period's traffic as it was split, against evenly over the arms it could have gone to."""
    added_at = np.array([arm.added_at for arm in experiment.arms])
    existed = (added_at < tally.ends[:, None]) | (added_at <= experiment.created_at)
    offered = (tally.impressions > 0) | (live_arms(experiment) & existed)
    even = offered @ rates / np.maximum(offered.sum(axis=1), 1)
    return float(tally.impressions.sum(axis=0) @ rates - tally.impressions.sum(axis=1) @ even)


def holdout_of(
    experiment: Experiment, tally: Tally, held: Tally | None, watermark: float
) -> Holdout | None:
    options = experiment.options
    shown = 0 if held is None else int(held.impressions.sum())
    if held is None or not shown:
        return Holdout(impressions=0, clicks=0, ctr=0) if options.holdout else None
    clicks = int(held.clicks.sum())
    if not tally.impressions.any():
        return Holdout(impressions=shown, clicks=clicks, ctr=clicks / shown)
    pair, both = _side_by_side(tally, held), np.ones(2, np.bool_)
    lift, interval = relative_lift(estimate(pair, options, both).posterior, 0, 1)
    closed = estimate(closed_part(pair, watermark - options.click_window_s), options, both)
    return Holdout(
        impressions=shown,
        clicks=clicks,
        ctr=clicks / shown,
        lift=lift,
        interval=interval,
        lift_established=bool(lift_established(closed.posterior, np.asarray(0))),
    )


def _side_by_side(*tallies: Tally) -> Tally:
    """A tally with one arm for each of these. A unit has the same weights on every arm."""
    starts, firsts = np.unique(np.concatenate([t.starts for t in tallies]), return_index=True)
    table = np.zeros((3, len(starts), len(tallies)))
    for column, tally in enumerate(tallies):
        parts = (tally.impressions, tally.clicks, tally.rewards)
        table[:, np.searchsorted(starts, tally.starts), column] = np.sum(parts, axis=2)
    return Tally(
        starts=starts,
        ends=np.concatenate([t.ends for t in tallies])[firsts],
        impressions=table[0].astype(np.int64),
        clicks=table[1].astype(np.int64),
        rewards=table[2],
        inverse_p=np.zeros_like(table[2]),
        inverse_p_squared=np.zeros_like(table[2]),
        counts=np.array([t.counts.sum(axis=0) for t in tallies]),
        sums=np.array([t.sums.sum(axis=0) for t in tallies]),
    )
