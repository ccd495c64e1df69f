"""From evidence and a prior to each arm's posterior, and to the replicates that serving draws from.

The periods give each arm's rate and how much data stands behind it. The replicates give the shape,
and the extra noise of repeat visitors and unequal values. Arrays are [B, K].
"""

import functools
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import gammaincinv

from selector.bandit.arrays import TINY, Floats
from selector.bandit.counts.tally import CLICK
from selector.bandit.inference.evidence import Evidence, Measure
from selector.bandit.inference.noise import bootstrap_variance
from selector.bandit.inference.posterior import Posterior, normal_scores
from selector.bandit.rules import Prior

_TAIL = 0.03  # Of the replicates: those beyond about two standard errors.


@dataclass(frozen=True)
class Estimate:
    measure: Measure
    evidence: Evidence

    @cached_property
    def posterior(self) -> Posterior:
        """Beta for clicks, Gamma for amounts, and normal for signed values."""
        return self._conjugate(self.evidence.rate, self.evidence.size, self.measure.dispersion)

    @cached_property
    def for_serving(self) -> Posterior:
        """Of clicks, as if each came from a new visitor: the replicates add the rest themselves."""
        measure = self.measure
        dispersion = 1.0 if measure.name == CLICK else measure.dispersion
        rate = self.evidence.rate * self.evidence.serving_factor
        return self._conjugate(rate, self.evidence.serving_size, dispersion)

    @cached_property
    def effective_events(self) -> Floats:
        """How many independent events of equal value would say as much (Kish's sample size)."""
        measure, (rate, size) = self.measure, (self.evidence.rate, self.evidence.size)
        events = measure.counts.events.sum(axis=1) * size / (measure.shown + TINY)
        return np.where(measure.signed, events, rate * size / measure.dispersion)

    @cached_property
    def prior(self) -> tuple[Floats, Floats]:
        """[B, 1] each: its mean, and how many impressions it is worth."""
        measure, rules = self.measure, self.measure.rules
        prior = rules.prior if measure.name == rules.reward else Prior()
        shown, total = (
            np.vecdot(part, measure.live)[:, None]
            for part in (measure.matured.sum(axis=1), measure.totals)
        )
        if measure.name == CLICK:
            # Past one half, the prior stays a click and a miss, or it would rule out any miss.
            mean = np.minimum((total + 1) / (shown + 2), 0.5)
            mean = mean if prior.rate is None else np.full_like(mean, min(prior.rate, 0.999))
            return mean, prior.clicks / mean
        noise = measure.noise
        mean = np.where(noise.signed, total, total.clip(0) + noise.mean_value) / (shown + 2)
        mean = mean if prior.rate is None else np.full_like(mean, prior.rate)
        events = np.vecdot(measure.counts.events.sum(axis=1), measure.live)[:, None]
        per_event = np.where(noise.signed, (shown + 2) / (events + 1), noise.pooled / (mean + TINY))
        return mean, prior.clicks * per_event

    def replicates(self) -> Floats:
        """[B, K, R]: the stored replicates with the prior, moved and scaled to the estimate.

        On steady clicks with no forgetting, neither the move nor the scaling changes anything.
        """
        measure, (mean, size), target = self.measure, self.prior, self.for_serving
        counts, sums, clicks = measure.tally.counts, measure.counts.sums, measure.rules.prior.clicks
        prior_sd = self._conjugate(mean, 0 * counts[..., 0], measure.dispersion).sd * size
        noise = _prior_scores(clicks, counts.shape[-1] - 1) * prior_sd[..., None]
        # Doubled, weights of 0 and 1 have the mean and the variance of the data's own.
        rates = 2 * sums[..., 1:] + ((mean * size)[..., None] + noise)
        rates /= 2 * counts[..., 1:] + size[..., None]
        total, size = sums[..., 0] + mean * size, counts[..., 0] + size
        if measure.name == CLICK:
            stored_sd = Posterior.beta(total, np.maximum(size, total * (1 + 1e-12))).sd
        else:
            stored_sd = np.sqrt(bootstrap_variance(counts, sums) + prior_sd**2) / size
        rates -= (total / size)[..., None]
        rates *= (measure.rules.exploration * target.sd / (stored_sd + TINY))[..., None]
        rates += target.mean[..., None]
        return rates if measure.rules.stop_threshold is None else self._with_tail(rates)

    def _with_tail(self, rates: Floats) -> Floats:
        """The highest replicates are at least the posterior's quantiles.

        A hundred replicates say little of a tail. An arm whose highest happened to fall short
        would starve, while its pbest still held up the verdict.
        """
        rates = np.sort(rates, axis=-1)
        tail = normal_scores(rates.shape[-1])[-math.ceil(_TAIL * rates.shape[-1]) :]
        highest = rates[..., -len(tail) :]
        np.maximum(highest, self.for_serving.at(self.measure.rules.exploration * tail), out=highest)
        return rates

    def _conjugate(self, rate: Floats, size: Floats, dispersion: Floats | float) -> Posterior:
        prior_mean, prior_size = self.prior
        if self.measure.name == CLICK:
            size = size / dispersion
            alpha = np.minimum(rate, 1) * size + prior_mean * prior_size
            return Posterior.beta(alpha, np.maximum(size + prior_size, alpha * (1 + 1e-12)))
        noise, size = self.measure.noise, size + prior_size
        mean = prior_mean + (rate - prior_mean) * (1 - prior_size / size)
        sd = np.sqrt(np.where(noise.signed, noise.variance, dispersion * np.abs(mean)) / size)
        return Posterior(mean, sd, np.where(noise.signed, 0, 2 * sd / (np.abs(mean) + TINY)))


@functools.lru_cache(maxsize=64)
def _prior_scores(clicks: float, replicates: int) -> Floats:
    """Standardised Gamma quantiles. Every arm gets the same, so arms with no data tie exactly."""
    quantiles = gammaincinv(clicks, (np.arange(replicates) + 0.5) / replicates)
    return np.asarray((quantiles - clicks) / np.sqrt(clicks))
