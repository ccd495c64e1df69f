"""From a tally to each arm's posterior, and to the replicates that serving draws from.

The periods give each arm's rate and how much data stands behind it. The replicates give the shape
and the extra noise of repeat visitors and unequal values. Arrays may have leading axes.
"""

import functools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import gammaincinv

from selector.bandit.arrays import Flags, Floats
from selector.bandit.counts.tally import BY_PERIOD, Tally
from selector.bandit.inference.opening import as_one_period, sorted_periods
from selector.bandit.inference.posterior import Posterior
from selector.bandit.inference.time_effects import TINY, by_arm, fair_exposure
from selector.bandit.rules import Rules

_MOST_BORROWED = 10
_MOST_RAISED = 0.25


@dataclass(frozen=True)
class PriorCounts:
    """The prior, as `size` impressions at `mean` whose total reward has a spread of `sd`."""

    mean: Floats  # [..., 1], as are the others
    size: Floats
    sd: Floats


@dataclass(frozen=True)
class Estimate:
    rules: Rules
    tally: Tally
    live: Flags  # [K]
    opening: int  # How many of the first periods are a sorted log.
    start: PriorCounts
    rate: Floats  # [..., K] reward per impression at the average level, without the prior
    size: Floats  # [..., K] how many impressions that is worth
    clicks: Floats  # [..., K] and how many clicks
    level: Floats  # [..., K] the average level at which the arm was shown

    @functools.cached_property
    def posterior(self) -> Posterior:
        """Allows for visitors who return, which a count of clicks alone would not."""
        return (
            self.plain if self.rules.reward == "value" else self._conjugate(self.click_dispersion)
        )

    @functools.cached_property
    def plain(self) -> Posterior:
        """As if every impression were a new visitor."""
        return self._conjugate(1.0)

    @functools.cached_property
    def click_dispersion(self) -> Floats:
        """Replicates of values say nothing of the clicks alone."""
        if self.rules.reward == "value":
            return np.ones(self.rate.shape)
        return _dispersion(self.tally, self.live)

    def replicates(self) -> Floats:
        """[..., K, R]: the stored replicates with the prior, moved and scaled to the estimate.

        On steady traffic with no forgetting, neither the move nor the scaling changes anything.
        """
        start, counts, sums = self.start, self.tally.counts, self.tally.sums
        noise = _prior_scores(self.rules.prior.clicks, counts.shape[-1] - 1) * start.sd[..., None]
        # Doubled, weights of 0 and 1 have the mean and the variance of the data's own.
        rates = 2 * sums[..., 1:] + ((start.mean * start.size)[..., None] + noise)
        rates /= 2 * counts[..., 1:] + start.size[..., None]
        size = counts[..., 0].astype(np.float64)
        centre = self._shrunk(sums[..., 0] / np.maximum(size, 1), size)
        if self.rules.reward == "click":
            stored_sd = Posterior.beta(centre * (size + start.size), size + start.size, size).sd
        else:
            stored_sd = self._sd(_noise(self.tally) / np.maximum(size, 1), size)
        rates -= centre[..., None]
        rates *= (self.rules.exploration * self.plain.sd / (stored_sd + TINY))[..., None]
        return np.add(rates, self.plain.mean[..., None])

    def _conjugate(self, dispersion: Floats | float) -> Posterior:
        """Beta for clicks, normal for values."""
        tally, start, rate = self.tally, self.start, self.rate
        size, clicks = self.size / dispersion, self.clicks / dispersion
        if self.rules.reward == "click":
            alpha = np.minimum(rate, 1) * size + start.mean * start.size
            return Posterior.beta(alpha, np.maximum(size + start.size, alpha * (1 + 1e-12)), clicks)
        # With no replicates to ask, an arm is taken to be as noisy as the prior.
        covered = tally.counts[..., 0]
        noise = np.where(covered, _noise(tally) / np.maximum(covered, 1), start.sd**2 / start.size)
        # So many equal values would be as steady as these, which one huge value makes very few.
        worth = tally.sums[..., 0] ** 2 / (_squares(tally) + TINY)
        signed = tally.sums.min(axis=-1).min(axis=-1, keepdims=True) < 0
        clicks = np.where(signed | (covered == 0), clicks, np.minimum(clicks, worth))
        return Posterior(self._shrunk(rate, size), self._sd(noise, size), clicks)

    def _shrunk(self, rate: Floats, size: Floats) -> Floats:
        return (rate * size + self.start.mean * self.start.size) / (size + self.start.size)

    def _sd(self, noise: Floats, size: Floats) -> Floats:
        return np.sqrt(noise * size + self.start.sd**2) / (size + self.start.size)


def estimate(tally: Tally, rules: Rules, live: Flags) -> Estimate:
    opening = sorted_periods(tally, live)
    impressions, clicks, rewards = _remembered(as_one_period(tally, opening), rules.half_life_s)
    weights = live.astype(np.float64)
    shown, clicked, earned = (by_arm(part) for part in (impressions, clicks, rewards))
    pooled = [(part @ weights)[..., None] for part in (shown, clicked, earned)]
    start = _start(tally, rules, *pooled)
    signal = clicks if rules.reward == "click" else _in_clicks(rewards, clicks, *pooled[1:])
    exposure, doubt = fair_exposure(impressions, signal, weights)
    level = (exposure + TINY) / (shown + TINY)
    # The levels divide a rate, so doubt about them raises its mean as well as its variance.
    exposure = exposure / (1 + np.minimum(doubt, _MOST_RAISED))
    kept = 1 / (1 + (clicked + 1) * doubt)
    rate, size = earned / (exposure + TINY), exposure * kept
    return Estimate(rules, tally, live, opening, start, rate, size, clicked * kept, level)


def closed_part(tally: Tally, until: float) -> Tally:
    """The periods that had ended by then. The replicates stay whole: only their noise is read."""
    count = int(np.searchsorted(tally.ends, until, side="right"))
    if count == len(tally.ends):
        return tally
    cut: dict[str, Any] = {name: getattr(tally, name)[..., :count, :] for name in BY_PERIOD}
    return replace(tally, starts=tally.starts[:count], ends=tally.ends[:count], **cut)


def _remembered(tally: Tally, half_life_s: float | None) -> tuple[Floats, Floats, Floats]:
    """Age counts from the newest period, so that a quiet night forgets nothing by itself."""
    parts = (tally.impressions, tally.clicks, tally.rewards)
    if half_life_s is None or not len(tally.starts):
        impressions, clicks, rewards = (part.astype(np.float64, copy=False) for part in parts)
        return impressions, clicks, rewards
    middles = (tally.starts + tally.ends) / 2
    weights = np.exp2((middles - middles[-1]) / half_life_s)[:, None]
    return parts[0] * weights, parts[1] * weights, parts[2] * weights


def _start(
    tally: Tally, rules: Rules, shown: Floats, clicked: Floats, earned: Floats
) -> PriorCounts:
    prior = rules.prior
    ctr = (clicked + 1) / (shown + 2)
    if rules.reward == "click":
        # Past one half, the prior stays a click and a miss, or it would rule out any miss.
        ctr = ctr.clip(max=0.5) if prior.rate is None else np.full_like(ctr, min(prior.rate, 0.999))
        return PriorCounts(ctr, prior.clicks / ctr, np.sqrt(prior.clicks * (1 - ctr)))
    mean = earned / np.maximum(shown, 1) if prior.rate is None else np.full_like(ctr, prior.rate)
    covered = ctr * tally.counts[..., 0].sum(axis=-1, keepdims=True)
    square = _squares(tally).sum(axis=-1, keepdims=True) / np.maximum(covered, 1)
    square = np.maximum(square, (mean / ctr) ** 2)
    return PriorCounts(
        mean, prior.clicks / ctr, np.sqrt(prior.clicks * np.where(square, square, 1))
    )


def _in_clicks(rewards: Floats, clicks: Floats, clicked: Floats, earned: Floats) -> Floats:
    """Values in units of the average click. Levels multiply, so with signed values clicks do."""
    signed = (rewards < 0).any(axis=(-1, -2), keepdims=True) | (earned <= 0)[..., None]
    return np.where(
        signed, clicks, rewards * (clicked / np.where(earned > 0, earned, 1))[..., None]
    )


def _noise(tally: Tally) -> Floats:
    """The bootstrap variance of each arm's total reward, given its impressions."""
    rate = tally.sums[..., :1] / np.maximum(tally.counts[..., :1], 1)
    return 4 * _mean_square(tally.sums[..., 1:] - rate * tally.counts[..., 1:])


def _squares(tally: Tally) -> Floats:
    """The sum over units of their reward squared, as the replicates estimate it."""
    return _mean_square(2 * tally.sums[..., 1:] - tally.sums[..., :1])


def _mean_square(values: Floats) -> Floats:
    return np.asarray(np.vecdot(values, values) / values.shape[-1])


def _dispersion(tally: Tally, live: Flags) -> Floats:
    """How many times noisier the clicks are than independent ones.

    An arm that has yet to meet a keen clicker looks steadier than it is, so it borrows from the
    others. The replicates measure all this only roughly, so an excess within their own error is
    played down.
    """
    clicks = tally.sums[..., 0]
    binomial = np.maximum(clicks * (1 - clicks / np.maximum(tally.counts[..., 0], 1)), 0)
    noise = _noise(tally)
    own = (noise + 1) / (binomial + 1)
    pooled = ((noise @ live + 1) / (binomial @ live + 1))[..., None]
    excess = np.maximum(np.clip(pooled, own, _MOST_BORROWED * own) - 1, 0)
    error = np.sqrt(2 / (tally.counts.shape[-1] - 1))
    return np.asarray(1 + excess * np.minimum(excess / (3 * error), 1) ** 2)


@functools.lru_cache(maxsize=64)
def _prior_scores(clicks: float, replicates: int) -> Floats:
    """Standardised Gamma quantiles. Every arm gets the same, so arms with no data tie exactly."""
    quantiles = gammaincinv(clicks, (np.arange(replicates) + 0.5) / replicates)
    return np.asarray((quantiles - clicks) / np.sqrt(clicks))
