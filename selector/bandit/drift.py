"""Comparing arms fairly while all their rates rise and fall together.

Arm k's expected clicks in period p are impressions × level[p] × rate[k]. Where the levels differ,
an arm's impressions count by the level of their period, so that it gains nothing from having been
shown in the good hours and loses nothing on impressions too young to have been clicked.
"""

import numpy as np

from selector.bandit.arrays import Floats

TINY = 1e-100
_MAX_STEPS = 60
_SETTLED = 0.01  # of a standard error


def fair_exposure(
    impressions: Floats, clicks: Floats, live: Floats, prior_clicks: Floats, prior_size: Floats
) -> tuple[Floats, Floats]:
    """From [..., P, K] counts: each arm's impressions at the average level, and its overlap.

    Overlap, from 0 to 1, is how much of an arm's information is left once the levels are estimated
    too: little if it had its periods to itself. Only arms whose `live` is 1 set the levels.
    """
    exposure = over_periods(np.ones(impressions.shape[:-1]), impressions)
    mass = over_periods(np.ones(clicks.shape[:-1]), clicks) + prior_clicks
    rates = live * mass / (exposure + prior_size)
    seen = clicks @ live
    steady = _over_arms(impressions, rates)
    trust = _evidence_of_drift(seen, steady)
    if not trust.any():
        return exposure, np.ones(exposure.shape)
    traffic = impressions @ live
    traffic /= traffic.sum(axis=-1, keepdims=True) + TINY
    anchor = (1 - trust) * steady + TINY
    tolerance = _SETTLED / np.sqrt(mass)
    expected = steady
    for _ in range(_MAX_STEPS):
        levels = (trust * seen + anchor) / (trust * expected + anchor)
        levels /= (levels * traffic).sum(axis=-1, keepdims=True) + TINY
        exposure = over_periods(levels, impressions)
        before, rates = rates, live * mass / (exposure + prior_size)
        expected = _over_arms(impressions, rates)
        if (np.abs(rates - before) <= tolerance * rates).all():
            break
    # An arm's clicks say nothing about it in so far as they make up their own period's total.
    own = rates * over_periods(levels / (expected + TINY), impressions**2) / (exposure + TINY)
    even = rates * exposure / ((rates * exposure).sum(axis=-1, keepdims=True) + TINY)
    return exposure, np.minimum((1 - trust * own) / (1 - trust * even), 1)


def over_periods(weights: Floats, counts: Floats) -> Floats:
    return (weights[..., None, :] @ counts)[..., 0, :]


def _over_arms(counts: Floats, weights: Floats) -> Floats:
    return (counts @ weights[..., None])[..., 0]


def _evidence_of_drift(seen: Floats, steady: Floats) -> Floats:
    """[..., 1]: 0 while the periods' clicks fit steady rates, and towards 1 as they cease to.

    Comparing within periods costs precision, and cannot rank arms that never ran together, so it is
    blended in by the evidence. The bar is low: a false alarm costs little and a miss costs more.
    """
    steady = steady * _total(seen) / (_total(steady) + TINY)
    surplus = seen - steady
    excess = np.maximum(_step(surplus, steady) - 5, _swing(surplus, steady) - 2).clip(0, 1e5)
    return np.divide(excess, excess + 2)


def _step(surplus: Floats, steady: Floats) -> Floats:
    """The chi-square of the best split into earlier and later periods."""
    earlier = np.cumsum(steady, axis=-1)
    variance = earlier * (1 - earlier / (_total(steady) + TINY)) + 1
    scores: Floats = np.cumsum(surplus, axis=-1) ** 2 / variance
    return scores.max(axis=-1, keepdims=True, initial=0)


def _swing(surplus: Floats, steady: Floats) -> Floats:
    """The squared z-score of surpluses being too large, and too like their neighbours."""
    variance = steady / (steady + 1)
    scores = surplus / np.sqrt(steady + 1)
    excess = _total(scores**2 - variance) / 2 + _total(scores[..., 1:] * scores[..., :-1])
    return np.maximum(excess, 0) ** 2 / (1.5 * _total(variance**2) + 1)


def _total(values: Floats) -> Floats:
    return np.add.reduce(values, axis=-1, keepdims=True)
