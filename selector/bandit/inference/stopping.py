"""The stop rule. Posteriors may have leading axes."""

from dataclasses import dataclass

import numpy as np

from selector.bandit.arrays import Flags, Floats, Ints
from selector.bandit.inference.comparison import lead_of, of_leader, standing, value_remaining
from selector.bandit.inference.posterior import Posterior

MIN_CLICKS = 50
"""The leader needs this many independent clicks, so neither one visitor nor one value decides."""

FULL_CLICKS = 650
"""From here on the threshold is taken at its word, if the lead is clear."""

CLEAR_LEAD = 0.2
"""A close race is long, so it is looked at more often and gets less of the error at each look."""

_CLOSE_RACE_SHARE = 0.7

NO_DIFFERENCE_CLICKS = 4000
"""With fewer, a rival that is slightly better but was unlucky too often passes for an equal."""

NO_DIFFERENCE_VALUE = 0.05


@dataclass(frozen=True)
class Ruling:
    leader: Ints
    pbest: Floats
    needed: Floats  # The pbest at which it would stop.
    clicks: Floats  # The leader's, counted as independent ones.
    best: Flags  # Stop: the leader is best.
    alike: Flags  # Stop: no arm is much better than the leader.


def rule(closed: Posterior, pbest_now: Floats, threshold: float) -> Ruling:
    """Judges on impressions whose click window has closed; the newer ones may only object."""
    pbest = standing(closed).pbest
    leader = np.asarray(pbest.argmax(axis=-1))
    chance, clicks = of_leader(pbest, leader), of_leader(closed.clicks, leader)
    needed = needed_pbest(clicks, lead_of(closed, leader), threshold)
    best = (chance >= needed) & (clicks >= MIN_CLICKS) & (of_leader(pbest_now, leader) >= threshold)
    alike = np.asarray((clicks >= NO_DIFFERENCE_CLICKS) & (chance < needed))
    if alike.any():
        alike[alike] = value_remaining(closed.pick(alike), leader[alike]) < NO_DIFFERENCE_VALUE
    return Ruling(leader, chance, needed, clicks, best, alike)


def needed_pbest(clicks: Floats, lead: Floats, threshold: float) -> Floats:
    """Early looks are many and noisy, so they get only a part of the error that is allowed."""
    share = np.minimum(clicks / FULL_CLICKS, 1) ** 2
    share = share * np.clip(lead / CLEAR_LEAD, _CLOSE_RACE_SHARE, 1)
    return np.asarray(1 - (1 - threshold) * share)
