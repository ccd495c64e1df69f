"""The stop rule: a threshold on pbest, with the error spent over the looks. Arrays are [B]."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from selector.bandit.arrays import TINY, Flags, Floats, Ints
from selector.bandit.inference.comparison import Standing, but_for, of_arm, value_remaining
from selector.bandit.inference.estimate import Estimate

MIN_EVENTS = 50
"""The leader needs this many independent events, so neither one visitor nor one value decides."""

_FULL_INFORMATION = 0.4
_POWER = 2
_CLEAR_LEAD = 4
_CLOSE_RACE_SHARE = 0.7
_NO_DIFFERENCE_EVENTS = 10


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
    needed = needed_pbest(information, lead, threshold, tolerance)
    alike = (events >= _NO_DIFFERENCE_EVENTS / tolerance**2) & (pbest < needed)
    if alike.any():
        remaining = value_remaining(posterior.pick(alike), leader[alike], among[alike])
        alike[alike] = remaining < tolerance
    best = (pbest >= needed) & (events >= MIN_EVENTS)
    return Race(leader, pbest, needed, events, lead, information, best, alike)


def needed_pbest(information: Floats, lead: Floats, threshold: float, tolerance: float) -> Floats:
    share = np.minimum(information * tolerance**2 / _FULL_INFORMATION, 1) ** _POWER
    share = share * np.clip(lead / (_CLEAR_LEAD * tolerance), _CLOSE_RACE_SHARE, 1)
    return np.asarray(1 - np.maximum((1 - threshold) * share, 1e-6))


def growth_needed(known: Estimate, ranks: Standing, among: Flags, threshold: float) -> Floats:
    """How many times as much evidence either kind of verdict needs, if the lead stays as it is."""
    found, tolerance = race(known, ranks, among, threshold), known.measure.rules.tolerance
    trials = found.information[:, None] * np.geomspace(1, 1e6, 64)
    lead = found.lead.clip(0)[:, None]
    enough = lead * np.sqrt(trials) >= ndtri(needed_pbest(trials, lead, threshold, tolerance))
    best = np.where(enough, trials, np.inf).min(axis=-1) / (found.information + TINY)
    events = np.maximum(found.events, 1)
    alike = _NO_DIFFERENCE_EVENTS / tolerance**2 / events
    return np.asarray(np.maximum(np.minimum(best, alike), MIN_EVENTS / events))
