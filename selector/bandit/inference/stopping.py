"""The stop rule: a threshold on pbest, with the error spent over the looks. Arrays are [B]."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from selector.bandit.arrays import TINY, Flags, Floats, Ints
from selector.bandit.inference.comparison import Standing, but_for, of_arm, standing
from selector.bandit.inference.estimate import Estimate

MIN_EVENTS = 50
"""The leader needs this many independent events, so neither one visitor nor one value decides."""

# The error 1 − threshold is spent over the looks, in the manner of Lan and DeMets (1983). These
# three were chosen by simulation, as the strictest that keep a verdict within twice the impressions
# of the textbook rule. docs/method.md gives the errors that they leave.
_FULL_EVENTS = 600  # Until the leader has so many, only (events ÷ these)² of the error is allowed.
_ONE_RIVAL_SHARE = 0.6  # Of the error. A race of two gets the most looks at the bar.
_NO_DIFFERENCE_SHARE = 0.2  # Of the error, for the verdict that no rival is much better.

_NO_DIFFERENCE_EVENTS = 10  # ÷ tolerance². The leader's rate is then known to a third of it.


@dataclass(frozen=True)
class Race:
    leader: Ints
    pbest: Floats
    needed: Floats  # The pbest at which it would stop.
    events: Floats  # The leader's, counted as independent ones.
    lead: Floats  # Over the runner-up, relative to the leader.
    information: Floats  # The inverse of that lead's variance.
    best: Flags  # Stop: the leader is best.
    alike: Flags  # Stop: no arm is better than the leader by more than the tolerance.


def race(closed: Estimate, ranks: Standing, among: Flags, threshold: float) -> Race:
    posterior, leader, tolerance = closed.posterior, ranks.leader, closed.measure.rules.tolerance
    runner_up = np.where(but_for(among, leader), ranks.pbest, -1).argmax(axis=-1)
    first, second = posterior.of(leader), posterior.of(runner_up)
    scale = np.maximum(np.abs(first.mean), np.abs(second.mean))[:, 0] + TINY
    lead = (first.mean - second.mean)[:, 0] / scale
    information = scale**2 / (first.sd**2 + second.sd**2 + TINY)[:, 0]
    pbest, events = of_arm(ranks.pbest, leader), of_arm(closed.effective_events, leader)
    rival_part = of_arm(ranks.pbest, runner_up) / (1 - pbest + TINY)
    needed = _needed_pbest(events, rival_part, threshold)
    alike = (events >= _NO_DIFFERENCE_EVENTS / tolerance**2) & (pbest < needed)
    if alike.any():
        rivals = but_for(among, leader)[alike]
        raised = posterior.pick(alike).lifted(tolerance * ~rivals)
        beyond = standing(raised, among[alike]).pbest * rivals / (1 - threshold)
        alike[alike] = (beyond.sum(axis=-1) <= 1) & (beyond.max(axis=-1) <= _NO_DIFFERENCE_SHARE)
    best = (pbest >= needed) & (events >= MIN_EVENTS)
    return Race(leader, pbest, needed, events, lead, information, best, alike)


def _needed_pbest(events: Floats, rival_part: Floats | float, threshold: float) -> Floats:
    """`rival_part` is the runner-up's part of the chance that the leader is not best."""
    spent = np.minimum(np.maximum(events, MIN_EVENTS) / _FULL_EVENTS, 1) ** 2
    share = _ONE_RIVAL_SHARE / np.clip(rival_part, _ONE_RIVAL_SHARE, 1)
    return np.asarray(1 - (1 - threshold) * np.minimum(spent, share))


def growth_needed(known: Estimate, ranks: Standing, among: Flags, threshold: float) -> Floats:
    """How many times as much evidence either kind of verdict needs, if the lead stays as it is."""
    found, tolerance = race(known, ranks, among, threshold), known.measure.rules.tolerance
    growths, events = np.geomspace(1, 1e6, 64), np.maximum(found.events, 1)[:, None]
    lead, precision = found.lead.clip(0)[:, None], np.sqrt(found.information[:, None] * growths)
    best = lead * precision >= ndtri(_needed_pbest(events * growths, 1, threshold))
    alike = (lead + tolerance) * precision >= -ndtri((1 - threshold) * _NO_DIFFERENCE_SHARE)
    alike &= events * growths >= _NO_DIFFERENCE_EVENTS / tolerance**2
    enough = (best | alike) & (events * growths >= MIN_EVENTS)
    return np.asarray(np.where(enough, growths, np.inf).min(axis=-1))
