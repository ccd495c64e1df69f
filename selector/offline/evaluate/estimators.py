"""Inverse propensity scoring: what another policy would have earned on logged impressions.

Everything is a sum, so a log is read in batches and memory does not grow with it.
"""

import numpy as np
from msgspec import Struct
from scipy.special import chdtri, gammaincinv

from selector.bandit.arrays import TINY, Floats, Ints

GROUPS = 2**14
"""Variances come from the totals of this many random groups, each holding whole units (Wolter's
method of random groups). They are then within about 1% of those from every unit's own total."""

_TAIL = 0.025
# A log-normal tail with σ = 2 takes some hundreds of effective events to show in a sample.
_EVENTS_TO_SEE_A_TAIL = 300


class ValueEstimate(Struct):
    """Reward per impression, and its 95% interval."""

    value: float
    interval: tuple[float, float]

    def scaled(self, factor: float) -> ValueEstimate:
        low, high = self.interval
        return ValueEstimate(self.value * factor, (low * factor, high * factor))


class Sums:
    """One policy's weights, and the rewards that they weigh."""

    def __init__(self) -> None:
        self._rows, self._weights, self._squares = np.zeros(GROUPS), np.zeros(GROUPS), 0.0
        self._gains, self._refunds = _Amounts(), _Amounts()

    def add(self, weights: Floats, rewards: Floats, groups: Ints) -> None:
        self._rows += np.bincount(groups, minlength=GROUPS)
        self._weights += np.bincount(groups, weights, GROUPS)
        self._squares += float(weights @ weights)
        for amounts, values in ((self._gains, rewards), (self._refunds, -rewards)):
            rows = np.flatnonzero((values > 0) & (weights > 0))
            amounts.add(weights[rows], values[rows], groups[rows])

    def ips(self) -> ValueEstimate:
        return self._estimate(self._rows)

    def snips(self) -> ValueEstimate:
        """Self-normalised: divides by the weights' sum, not by what that sum is on average."""
        return self._estimate(self._weights)

    @property
    def effective_size(self) -> float:
        """How many impressions served by the policy itself would say as much (Kish)."""
        return float(self._weights.sum() ** 2 / (self._squares + TINY))

    @property
    def effective_events(self) -> float:
        parts = self._gains, self._refunds
        return sum(p.total for p in parts) ** 2 / (sum(p.squares for p in parts) + TINY)

    @property
    def mean_weight(self) -> tuple[float, float]:
        """And its standard error."""
        rows = self._rows.sum()
        mean = self._weights.sum() / rows
        return float(mean), float(np.sqrt(max(self._squares / rows - mean**2, 0) / rows))

    def _estimate(self, sizes: Floats) -> ValueEstimate:
        """Gains and refunds have skewed intervals each, joined by Zou and Donner's MOVER."""

        def variance(totals: Floats) -> float:
            residuals = totals - sizes * (totals.sum() / sizes.sum())
            return float(residuals @ residuals)

        gains, refunds, weight = self._gains, self._refunds, self._squares / self._weights.sum()
        own = variance(gains.by_group), variance(refunds.by_group)
        below, above = gains.margins(own[0], weight)
        if refunds.total:
            less, more = refunds.margins(own[1], weight)
            both = np.sqrt((variance(gains.by_group - refunds.by_group) + TINY) / (sum(own) + TINY))
            below, above = np.hypot(below, more) * both, np.hypot(above, less) * both
        total = gains.total - refunds.total
        value, low, high = (np.array([total, total - below, total + above]) / sizes.sum()).tolist()
        return ValueEstimate(value, (low, high))


class _Amounts:
    """Sums over the rows with a positive value v and weight w."""

    def __init__(self) -> None:
        self.by_group = np.zeros(GROUPS)
        self.total = self.squares = self._events = self._event_squares = self._roots = 0.0

    def add(self, weights: Floats, values: Floats, groups: Ints) -> None:
        earned = weights * values
        self.by_group += np.bincount(groups, earned, GROUPS)
        self.total += float(earned.sum())
        self.squares += float(earned @ earned)
        self._events += float(weights.sum())
        self._event_squares += float(weights @ weights)
        self._roots += float(weights @ np.sqrt(values))

    def margins(self, variance: float, weight: float) -> tuple[float, float]:
        """Below and above the total: a gamma interval, after Fay and Feuer.

        A normal one ends too low when events are few. The upper end allows for one more event, of
        the given weight, and for large values that the log has not met yet.
        """
        squares = max(self.squares, self._lognormal_squares()) if self.total else 0
        one_more = weight * (np.sqrt(squares / self._event_squares) if self.total else 1)
        widened = variance + squares - self.squares + one_more**2
        low = _gamma_quantile(self.total, variance, _TAIL)
        high = _gamma_quantile(self.total + one_more, widened, 1 - _TAIL)
        return self.total - low, high - self.total

    def _lognormal_squares(self) -> float:
        """What `squares` would be for log-normal values, at the upper limit of their σ².

        A sample from a heavy tail understates its variance, but hardly its low moments, which give
        σ² = 4 ln(E[v] ÷ E[√v]²). The more effective events, the more the sample itself is trusted.
        """
        freedom = max(self._events**2 / self._event_squares - 1, 1)
        spread = 4 * np.log(self.total * self._events / self._roots**2)
        spread *= (freedom + 1) / chdtri(freedom, 1 - _TAIL)
        trust = np.log1p(_EVENTS_TO_SEE_A_TAIL * self.squares / self.total**2)
        steady = self._event_squares * (self.total / self._events) ** 2
        return float(np.exp(min(np.log(steady) + spread, np.log(self.squares) + trust)))


def _gamma_quantile(mean: float, variance: float, level: float) -> float:
    if not (mean and variance):
        return mean
    return float(gammaincinv(mean**2 / variance, level) * variance / mean)
