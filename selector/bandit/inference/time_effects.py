"""Comparing arms only on traffic that could have gone to either, at the same time.

This is Poisson regression with a fixed effect for each period and stratum: an arm's expected events
there are impressions × the time effect × the arm's rate. An arm then gains nothing from the good
hours or placements, and loses nothing on impressions too young to have been clicked. Restricted
decisions add a Bradley-Terry likelihood for the same rates. Newton's method finds the maximum.
"""

from dataclasses import dataclass

import numpy as np

from selector.bandit.arrays import TINY, Flags, Floats

_MAX_STEPS = 25  # It takes about three.
_SETTLED = 0.05  # Of a standard error.
_MOST_SHRINKAGE_EVENTS = 10


@dataclass(frozen=True)
class Duels:
    """[B, K, K] sums over the outcomes of arm i with rival j: see `counts.tally.Pairs`."""

    weighted: Floats
    squared: Floats

    def as_events(self, rates: Floats) -> Floats:
        """Scaled to vary as counts of events do: each pair's sandwich variance, as a weight."""
        both = self.weighted + self.weighted.mT
        mean_weight = (self.squared + self.weighted.mT - self.squared.mT + TINY) / (both + 2 * TINY)
        chance = rates[:, :, None] / (rates[:, :, None] + rates[:, None])
        return np.asarray(self.weighted / (mean_weight + chance - 2 * mean_weight * chance + TINY))


@dataclass(frozen=True)
class Fit:
    """[B, K]. An arm's rate is its events over its exposure."""

    rates: Floats  # Shrunk towards each other.
    effects: Floats  # [B] the sum of all impressions' time effects
    events: Floats
    exposure: Floats  # Its impressions, each counted by its time effect.
    # What estimating the time effects adds to the variance of its log rate. Arms are drawn
    # independently, so this is right against the reference arm and errs wide for other pairs.
    added_variance: Floats
    # The same against the arms that it meets, which is what matters to a request that lists them.
    added_variance_nearby: Floats
    unsteadiness: Floats  # [B, 1] the relative variance of the time effects, beyond chance


def fit_rates(
    impressions: Floats, events: Floats, duels: Duels | None, trusted: Flags, live: Flags
) -> Fit:
    """From [B, rows, K] counts. Only the `trusted` arms set the time effects.

    The rates are relative: the caller scales the exposure.
    """
    shown = impressions if trusted.all() else impressions * trusted[:, None]
    own, seen = events.sum(axis=1), _over_arms(events, trusted.astype(np.float64))
    # Lucky arms get traffic and then regress to the mean. Without shrinkage that looks like falling
    # time effects, and the more arms there are, the luckier the ones that get it.
    shrinkage = np.clip(live.sum(axis=-1, keepdims=True) / 2, 1, _MOST_SHRINKAGE_EVENTS)
    exposure = impressions.sum(axis=1)
    exposure *= (_total(own) + 1) / (_total(exposure) + TINY)
    rates = (own + shrinkage) / (exposure + shrinkage)
    for _ in range(_MAX_STEPS):
        expected = _over_arms(shown, rates) + TINY
        time_effects = seen / expected
        won, exposure, taken = own, (time_effects[:, None] @ impressions)[:, 0], None
        if duels:
            won, exposure, taken = _with_duels(duels, rates, own, exposure)
        fitted = rates * (exposure + shrinkage)
        ties = shown * (np.sqrt(seen) / expected)[..., None] * rates[:, None]
        covariance = _Covariance(fitted, ties, taken)
        slope = trusted * (won + shrinkage - fitted)
        step = covariance.times(slope)
        if np.vecdot(step, slope).max() < _SETTLED**2:
            break
        rates = rates * np.exp(step / np.maximum(np.abs(step).max(axis=-1, keepdims=True), 1))
    added = trusted * np.maximum(covariance.against_reference(live) - 1 / fitted, 0)
    nearby = np.clip(1 / covariance.information - 1 / fitted, 0, added) if duels else added
    effects = np.vecdot(time_effects, shown.sum(axis=-1))
    return Fit(rates, effects, won, exposure, added, nearby, _overdispersion(seen, expected))


def _overdispersion(seen: Floats, expected: Floats) -> Floats:
    """By the method of moments, from what Pearson's χ² has beyond one standard error of chance."""
    steady = expected * (_total(seen) / _total(expected))
    rows = _total(steady / (steady + 1))
    excess = _total((seen - steady) ** 2 / (steady + 1)) - rows - np.sqrt(2 * rows)
    return np.asarray(excess.clip(0) / (_total(seen) + 1))


def _with_duels(
    duels: Duels, rates: Floats, events: Floats, exposure: Floats
) -> tuple[Floats, Floats, Floats]:
    """A pair is like a period in which its two arms had one impression each."""
    wins, together = duels.as_events(rates), rates[:, :, None] + rates[:, None]
    effects = (wins + wins.mT) / together
    taken = effects / together * rates[:, :, None]
    own = (taken.sum(axis=-1) * rates)[..., None] * np.eye(rates.shape[-1])
    return events + wins.sum(axis=-1), exposure + effects.sum(axis=-1), taken * rates[:, None] + own


class _Covariance:
    """Of the log rates. Without pairs it costs the lesser of rows and K, cubed.

    Their information is diag(events) − tiesᵀ ties − `taken`: what the time effects take up of it
    ties the arms together.
    """

    def __init__(self, events: Floats, ties: Floats, taken: Floats | None) -> None:
        rows, arms = ties.shape[-2:]
        self._events = events
        self._left: Floats | None = None
        if arms <= rows or taken is not None:
            taken = ties.mT @ ties + (0 if taken is None else taken)
            self._right = np.linalg.inv(events[..., None] * np.eye(arms) - taken).astype(np.float64)
            self.information = events - taken.diagonal(axis1=1, axis2=2)
            self._variance = self._right.diagonal(axis1=1, axis2=2)
        else:
            # By the Woodbury identity, the inverse is diag(1 / events) + leftᵀ right.
            self._left = ties / events[:, None]
            self._right = np.linalg.inv(np.eye(rows) - self._left @ ties.mT) @ self._left
            self.information = events - (ties**2).sum(axis=1)
            self._variance = 1 / events + (self._left * self._right).sum(axis=1)

    def times(self, vector: Floats) -> Floats:
        product = _over_arms(self._right, vector)
        if self._left is None:
            return product
        return np.asarray(vector / self._events + (product[:, None] @ self._left)[:, 0])

    def against_reference(self, live: Flags) -> Floats:
        """Each arm's variance against the best connected live arm, less that arm's own."""
        best = (live * self.information).argmax(axis=-1, keepdims=True)
        reference = 1.0 * (np.arange(live.shape[-1]) == best)
        variance = self._variance + _total(reference * self._variance) - 2 * self.times(reference)
        return np.asarray(variance - _total(reference / self._events))


def _over_arms(counts: Floats, weights: Floats) -> Floats:
    return np.asarray((counts @ weights[..., None])[..., 0])


def _total(values: Floats) -> Floats:
    return np.add.reduce(values, axis=-1, keepdims=True)
