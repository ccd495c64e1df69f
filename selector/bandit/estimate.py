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
from selector.bandit.drift import TINY, fair_exposure
from selector.bandit.posterior import Posterior
from selector.bandit.rules import Rules
from selector.bandit.tally import Tally

_BY_PERIOD = ("impressions", "clicks", "rewards", "inverse_p", "inverse_p_squared")


@dataclass(frozen=True)
class Start:
    """The prior, as `size` impressions at `mean` whose total reward has a spread of `sd`."""

    mean: Floats  # [..., 1], as are the others
    size: Floats
    sd: Floats


@dataclass(frozen=True)
class Estimate:
    rules: Rules
    tally: Tally
    start: Start
    rate: Floats  # [..., K] reward per impression at the average level, without the prior
    size: Floats  # [..., K] how many impressions that is worth
    clicks: Floats  # [..., K] and how many clicks

    @functools.cached_property
    def posterior(self) -> Posterior:
        """Allows for visitors who return, which a count of clicks alone would not."""
        if self.rules.reward == "value":
            return self.plain
        return self._beta(self.click_dispersion)

    @functools.cached_property
    def click_dispersion(self) -> Floats:
        """Replicates of values say nothing of the clicks alone."""
        return _dispersion(self.tally) if self.rules.reward == "click" else np.ones(self.rate.shape)

    @functools.cached_property
    def plain(self) -> Posterior:
        """The conjugate posterior: Beta for clicks, normal for values."""
        if self.rules.reward == "click":
            return self._beta(1.0)
        mean = self._shrunk(self.rate, self.size)
        noise = _noise(self.tally) / np.maximum(self.tally.counts[..., 0], 1)
        # With no replicates to ask, an arm is taken to be as noisy as the prior.
        noise = np.where(self.tally.counts[..., 0] > 0, noise, self.start.sd**2 / self.start.size)
        sd = self._sd(noise, self.size)
        worth = self.tally.sums[..., 0] ** 2 / (_squares(self.tally) + TINY)
        signed = (self.tally.sums < 0).any(axis=(-1, -2))[..., None]
        return Posterior(mean, sd, np.where(signed, self.clicks, np.minimum(self.clicks, worth)))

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

    def _beta(self, dispersion: Floats | float) -> Posterior:
        size = self.size / dispersion
        alpha = np.minimum(self.rate, 1) * size + self.start.mean * self.start.size
        total = np.maximum(size + self.start.size, alpha * (1 + 1e-12))
        return Posterior.beta(alpha, total, self.clicks / dispersion)

    def _shrunk(self, rate: Floats, size: Floats) -> Floats:
        return (rate * size + self.start.mean * self.start.size) / (size + self.start.size)

    def _sd(self, noise: Floats, size: Floats) -> Floats:
        return np.sqrt(noise * size + self.start.sd**2) / (size + self.start.size)


def estimate(tally: Tally, rules: Rules, live: Flags) -> Estimate:
    impressions, clicks, rewards = _remembered(tally, rules.half_life_s)
    weights = live.astype(np.float64)
    shown, clicked, earned = (_by_arm(part) for part in (impressions, clicks, rewards))
    pooled = [(part @ weights)[..., None] for part in (shown, clicked, earned)]
    start, ctr = _start(tally, rules, *pooled)
    signal = clicks if rules.reward == "click" else _in_clicks(rewards, clicks, *pooled[1:])
    exposure, overlap = fair_exposure(impressions, signal, weights, ctr * start.size, start.size)
    rate = earned / (exposure + TINY)
    return Estimate(rules, tally, start, rate, exposure * overlap, clicked * overlap)


def closed_part(tally: Tally, until: float) -> Tally:
    """The periods that had ended by then. The replicates stay whole: only their noise is read."""
    count = int(np.searchsorted(tally.ends, until, side="right"))
    if count == len(tally.ends):
        return tally
    cut: dict[str, Any] = {name: getattr(tally, name)[..., :count, :] for name in _BY_PERIOD}
    return replace(tally, starts=tally.starts[:count], ends=tally.ends[:count], **cut)


def _by_arm(counts: Floats) -> Floats:
    return np.ones(counts.shape[-2]) @ counts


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
) -> tuple[Start, Floats]:
    """The prior and its click rate."""
    prior = rules.prior
    ctr = (clicked + 1) / (shown + 2)
    if rules.reward == "click":
        # Past one half, the prior stays a click and a miss, or it would rule out any miss.
        ctr = ctr.clip(max=0.5) if prior.rate is None else np.full_like(ctr, min(prior.rate, 0.999))
        return Start(ctr, prior.clicks / ctr, np.sqrt(prior.clicks * (1 - ctr))), ctr
    mean = earned / np.maximum(shown, 1) if prior.rate is None else np.full_like(ctr, prior.rate)
    covered = ctr * tally.counts[..., 0].sum(axis=-1, keepdims=True)
    square = _squares(tally).sum(axis=-1, keepdims=True) / np.maximum(covered, 1)
    square = np.maximum(square, (mean / ctr) ** 2)
    return Start(mean, prior.clicks / ctr, np.sqrt(prior.clicks * np.where(square, square, 1))), ctr


def _in_clicks(rewards: Floats, clicks: Floats, clicked: Floats, earned: Floats) -> Floats:
    """Values in units of the average click. Levels multiply, so signed values leave it to clicks."""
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
    return np.divide(np.vecdot(values, values), values.shape[-1])


def _dispersion(tally: Tally) -> Floats:
    """How many times noisier the clicks are than independent ones.

    The replicates measure that only roughly, so an excess within their own error is played down.
    """
    clicks = tally.sums[..., 0]
    binomial = clicks * (1 - clicks / np.maximum(tally.counts[..., 0], 1))
    excess = np.maximum((_noise(tally) + 1) / (np.maximum(binomial, 0) + 1) - 1, 0)
    error = np.sqrt(2 / (tally.counts.shape[-1] - 1))
    return np.add(1, excess * np.minimum(excess / (3 * error), 1) ** 2)


@functools.lru_cache(maxsize=64)
def _prior_scores(clicks: float, replicates: int) -> Floats:
    """Standardised Gamma quantiles. Every arm gets the same, so arms with no data tie exactly."""
    quantiles = gammaincinv(clicks, (np.arange(replicates) + 0.5) / replicates)
    return np.divide(quantiles - clicks, np.sqrt(clicks))
