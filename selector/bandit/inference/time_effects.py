"""Comparing arms fairly while all their rates rise and fall together.

Arm k's expected clicks in period p are impressions × level[p] × rate[k]. An arm's impressions count
by the level of their period, so that it gains nothing from having been shown in the good hours and
loses nothing on impressions too young to have been clicked. Arrays may have leading axes.
"""

import numpy as np

from selector.bandit.arrays import Floats

TINY = 1e-100
_MAX_STEPS = 25
_SETTLED = 0.05  # of a standard error
_LEAST_KEPT = 0.05  # of the information in the totals
_FREE = 1 - 1e-6  # Wholly free levels would leave arms that never met without an answer.


def fair_exposure(impressions: Floats, clicks: Floats, live: Floats) -> tuple[Floats, Floats]:
    """From [..., P, K] counts: each arm's impressions at the average level, and their doubt.

    The doubt is the relative variance that comes of having to estimate the levels: large if an arm
    had its periods to itself. Only arms whose `live` is 1 set the levels.
    """
    exposure, total = by_arm(impressions), by_arm(clicks)
    alike = _alike_clicks(live)
    mass = total + alike
    prior_size = alike * ((exposure @ live + 1) / (total @ live + 1))[..., None]
    rates = mass / (exposure + prior_size)
    compared = impressions if live.all() else impressions * live
    seen, shown, steady = clicks @ live, compared @ live, _over_arms(compared, rates)
    freedom = _ran_together(compared, shown, live)
    if freedom.min() < 1:
        freedom = np.maximum(freedom, _evidence_of_drift(seen, steady))
    if not freedom.any():
        return exposure, np.zeros(exposure.shape)
    freedom *= _FREE
    anchor = (1 - freedom) * steady + TINY
    for _ in range(_MAX_STEPS):
        # Newton's method on the log rates, with each period's level at its best for those rates.
        expected = freedom * _over_arms(compared, rates) + anchor
        levels = (freedom * seen + anchor) / expected
        exposure = _over_periods(levels, impressions)
        fitted = rates * (exposure + prior_size)
        covariance = _Covariance(fitted, compared, rates, freedom * levels / expected)
        slope = live * (mass - fitted)
        step = covariance.times(slope)
        if np.vecdot(step, slope).max() < _SETTLED**2:
            break
        rates = rates * np.exp(step / np.maximum(np.abs(step).max(axis=-1, keepdims=True), 1))
    exposure *= (_total(shown) + TINY) / (_total(shown * levels) + TINY)
    # Each arm gets the variance that makes its comparison with the hub right. That lets arms be
    # drawn independently, and errs on the wide side for any other pair.
    variance, of_hub = covariance.against_hub(live)
    return exposure, live * np.maximum(variance - of_hub - 1 / fitted, 0)


def _alike_clicks(live: Floats) -> float:
    """The prior that pulls the arms together while the levels are fitted.

    Traffic follows luck, and luck runs out. Without a prior that would be read as falling levels,
    and the more arms there are, the luckier the ones that it follows.
    """
    return min(max(float(live.sum()) / 2, 1), 10)


def by_arm(counts: Floats) -> Floats:
    return np.ones(counts.shape[-2]) @ counts


def _ran_together(impressions: Floats, shown: Floats, live: Floats) -> Floats:
    """[..., 1]: 1 if the arms can be compared within periods, as served traffic always can.

    It falls to 0 for a log that was sent arm after arm, or all in a moment. Only the impressions
    are looked at: a test of the clicks misses just the drift that follows the traffic.
    """
    periods = np.clip((shown.shape[-1] - 3) / 3, 0, 1)
    if not periods:
        return np.zeros((*shown.shape[:-1], 1))
    totals = by_arm(impressions) + 1
    covariance = _Covariance(totals, impressions, np.ones(totals.shape), 1 / (shown + TINY))
    variance, of_hub = covariance.against_hub(live)
    pooled = 1 / totals + of_hub
    kept = np.where(live, pooled / np.maximum(variance, pooled), 1).min(axis=-1, keepdims=True)
    return np.asarray(periods * np.clip(kept / _LEAST_KEPT - 1, 0, 1))


def _evidence_of_drift(seen: Floats, steady: Floats) -> Floats:
    """[..., 1]: from 0 to 1 as the chi-square of the best split into before and after passes 10."""
    earlier = np.cumsum(steady, axis=-1) / (_total(steady) + TINY)
    surplus = np.cumsum(seen, axis=-1) - earlier * _total(seen)
    scores = surplus**2 / (_total(seen) * earlier * (1 - earlier) + 1)
    return np.asarray(scores.max(axis=-1, keepdims=True, initial=0) / 5 - 2).clip(0, 1)


class _Covariance:
    """Of the log rates, at a cost of the lesser of P and K, cubed.

    Their information is diag(clicks) − tiesᵀ ties: what the levels take up ties the arms together.
    """

    def __init__(self, clicks: Floats, impressions: Floats, rates: Floats, weights: Floats) -> None:
        ties = impressions * np.sqrt(weights)[..., None]
        periods, arms = ties.shape[-2:]
        self._clicks = clicks
        self._right: Floats
        if arms <= periods:
            taken: Floats = ties.mT @ ties * (rates[..., None] * rates[..., None, :])
            self._left = None
            self._right = np.asarray(np.linalg.inv(clicks[..., None] * np.eye(arms) - taken), float)
            self._taken, self._variance = _diagonal(taken), _diagonal(self._right)
        else:
            # By the Woodbury identity, the inverse is diag(1 / clicks) + leftᵀ right.
            ties *= rates[..., None, :]
            self._left = ties / clicks[..., None, :]
            self._right = np.linalg.inv(np.eye(periods) - self._left @ ties.mT) @ self._left
            self._taken = by_arm(ties**2)
            self._variance = 1 / clicks + by_arm(self._left * self._right)

    def times(self, vector: Floats) -> Floats:
        product = _over_arms(self._right, vector)
        if self._left is None:
            return product
        return vector / self._clicks + _over_periods(product, self._left)

    def against_hub(self, live: Floats) -> tuple[Floats, Floats]:
        """Each arm's variance against the best connected arm, and that of the hub's own clicks."""
        connection = live * (self._clicks - self._taken)
        hub = 1.0 * (np.arange(len(live)) == connection.argmax(axis=-1)[..., None])
        variance = self._variance + _total(hub * self._variance) - 2 * self.times(hub)
        return variance, _total(hub / self._clicks)


def _over_periods(weights: Floats, counts: Floats) -> Floats:
    return (weights[..., None, :] @ counts)[..., 0, :]


def _over_arms(counts: Floats, weights: Floats) -> Floats:
    return (counts @ weights[..., None])[..., 0]


def _diagonal(matrix: Floats) -> Floats:
    return matrix.diagonal(axis1=-2, axis2=-1)


def _total(values: Floats) -> Floats:
    return np.add.reduce(values, axis=-1, keepdims=True)
