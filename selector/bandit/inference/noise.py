"""How noisy an outcome is, read from the scatter of the bootstrap replicates. Arrays are [B, K].

A unit's events join a replicate together, so this sees repeat visitors as well as unequal values.
"""

from dataclasses import dataclass

import numpy as np

from selector.bandit.arrays import TINY, Flags, Floats
from selector.bandit.counts.tally import OutcomeCounts

_MOST_BORROWED = 10  # Times its own dispersion: one bot on another arm says little of this one.
_NEGLIGIBLE_REFUNDS = 0.01  # Of the positive totals.
_LEAST_DISPERSION = 1e-4  # Of the mean value. Equal values on every impression would give zero.
# A log-normal tail with σ = 2 takes some hundreds of effective events to show in a sample.
_EVENTS_TO_SEE_A_TAIL = 300


@dataclass(frozen=True)
class ValueNoise:
    signed: Flags  # [B, 1] Values are not amounts: they are negative too often to multiply.
    mean_value: Floats  # [B, 1] of an event
    pooled: Floats  # [B, 1] the variance of a total over its mean
    dispersion: Floats  # the same, of each arm
    variance: Floats  # of an impression's value, for signed values
    mean_square: Floats  # [B, 1] of an event's value


def bootstrap_variance(counts: Floats, sums: Floats) -> Floats:
    """Of each arm's total, given its impressions."""
    rate = sums[..., :1] / np.maximum(counts[..., :1], 1)
    return 4 * _mean_square(sums[..., 1:] - rate * counts[..., 1:])


def click_dispersion(counts: Floats, sums: Floats, live: Flags) -> Floats:
    """The design effect: how many times the clicks' variance is that of independent ones.

    An arm that has yet to meet a keen clicker looks steadier than it is, so it borrows from the
    others. An excess within three of the replicates' own standard errors is shrunk towards none.
    """
    clicks = sums[..., 0]
    binomial = np.maximum(clicks * (1 - clicks / np.maximum(counts[..., 0], 1)), 0)
    variance = bootstrap_variance(counts, sums)
    own = (variance + 1) / (binomial + 1)
    pooled = (_total(variance * live) + 1) / (_total(binomial * live) + 1)
    excess = np.maximum(np.clip(pooled, own, _MOST_BORROWED * own) - 1, 0)
    error = np.sqrt(2 / (counts.shape[-1] - 1))
    return np.asarray(1 + excess * np.minimum(excess / (3 * error), 1) ** 2)


def value_noise(counts: Floats, outcome: OutcomeCounts, impressions: Floats) -> ValueNoise:
    """No arm is taken to be steadier than all together: it may not have met its large sale yet."""
    events, totals = outcome.events.sum(axis=1), outcome.totals.sum(axis=1)
    gross = np.abs(outcome.totals).sum(axis=(1, 2))[:, None]
    signed = gross - _total(totals) > 2 * _NEGLIGIBLE_REFUNDS * gross
    mean_value = np.where(gross > 0, gross / (_total(events) + TINY), 1)
    variance, covered = bootstrap_variance(counts, outcome.sums), np.abs(outcome.sums[..., 0])
    independent = np.maximum(1 - _total(events) / (_total(impressions) + 1), _LEAST_DISPERSION)
    pooled = np.maximum(_total(variance) / (_total(covered) + mean_value), mean_value * independent)
    own = np.maximum(variance / (covered + mean_value), pooled)
    squares = _total(_mean_square(2 * outcome.sums[..., 1:] - outcome.sums[..., :1]))
    covered_events = _total(events) * _total(counts[..., 0]) / (_total(impressions) + TINY)
    mean_square = np.maximum(squares / np.maximum(covered_events, 1), mean_value**2)
    per_impression = _total(variance) / np.maximum(_total(counts[..., 0]), 1)
    event_rate = (_total(events) + 1) / (_total(impressions) + 1)
    per_impression = np.maximum(per_impression, mean_square * event_rate * independent)
    return ValueNoise(
        signed,
        mean_value,
        pooled,
        np.maximum(own, _lognormal_dispersion(outcome.roots, events, totals, impressions, own)),
        np.maximum(variance / np.maximum(counts[..., 0], 1), per_impression),
        mean_square,
    )


def _lognormal_dispersion(
    roots: Floats, events: Floats, totals: Floats, impressions: Floats, seen: Floats
) -> Floats:
    """What log-normal values would have, with σ² = 4 ln(E[v] ÷ E[√v]²) by the method of moments.

    A sample from a heavy tail understates its variance, but hardly these low moments. The more
    effective events there are (Kish's, total ÷ dispersion), the more the sample is trusted.
    """
    totals = np.maximum(totals, TINY)
    inequality = np.clip(totals * events / (roots**2 + TINY), 1, events + 1)
    implied = totals * (inequality**4 / (events + 1) - 1 / (impressions + 1))
    return np.asarray(np.minimum(implied, seen * (1 + _EVENTS_TO_SEE_A_TAIL * seen / totals)))


def _mean_square(values: Floats) -> Floats:
    return np.asarray(np.vecdot(values, values) / values.shape[-1])


def _total(values: Floats) -> Floats:
    return np.add.reduce(values, axis=-1, keepdims=True)
