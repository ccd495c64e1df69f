"""How much of an outcome has arrived so far, for arms whose outcomes come at different speeds.

Each arm's delays are exponential, as in Chapelle (2014) and Wang et al. (2022). The likelihood is
that of right-truncated data, conditional on each period's events, so no time effect can bias it.
"""

from dataclasses import dataclass

import numpy as np

from selector.bandit.arrays import TINY, Floats
from selector.bandit.counts.tally import OutcomeCounts, Tally

# The mean delays that are tried, as parts of the window: from an instant to all of it, 12% apart.
_GRID = np.geomspace(1e-8, 1, 160)
# An arm's mean delay is taken to lie within a factor of about four of all arms' together.
_NEARBY = np.exp(-(np.log(_GRID / _GRID[:, None]) ** 2) / (2 * np.log(4) ** 2))

# By Markov's inequality, at most 5% of the events come later than 20 mean delays.
_MEAN_DELAYS_TO_SETTLE = 20
_LEAST_SETTLING_S = 10  # Producers batch, so an event is published a little after its time.


@dataclass(frozen=True)
class Arrival:
    shares: Floats  # [B, P, K] of the events that will come within the window
    variance: Floats  # [B, K] relative, of an arm's impressions weighted by those shares


def arrival(tally: Tally, counts: OutcomeCounts, window_s: float, watermark: float) -> Arrival:
    middles = (tally.starts_s + tally.ends_s) / 2
    ages = np.clip(np.maximum(watermark, tally.ends_s[:, -1:]) - middles, 0.5, window_s)
    means = _GRID * window_s
    arrived = -np.expm1(-ages[..., None] / means)  # [B, P, G]
    log_likelihood = -(
        counts.events.sum(axis=1)[..., None] * np.log(means)
        + counts.delays_s[..., None] / means
        + counts.events.mT @ np.log(arrived)
    )
    prior = _normalised(log_likelihood.sum(axis=1, keepdims=True)) @ _NEARBY
    posterior = _normalised(log_likelihood + np.log(prior + TINY))  # [B, K, G]
    arrived /= -np.expm1(-1 / _GRID)
    exposure = tally.impressions.mT @ arrived + TINY
    relative = exposure / np.vecdot(posterior, exposure)[..., None]
    return Arrival(arrived @ posterior.mT, np.vecdot(posterior, (relative - 1) ** 2))


def settling_s(counts: OutcomeCounts, window_s: float) -> Floats:
    """[B]: the age at which an impression has nearly all its events, on the slowest arm too."""
    slowest = (counts.delays_s / (counts.events.sum(axis=1) + TINY)).max(axis=-1)
    return np.asarray(
        np.minimum(np.maximum(_MEAN_DELAYS_TO_SETTLE * slowest, _LEAST_SETTLING_S), window_s)
    )


def _normalised(logs: Floats) -> Floats:
    weights = np.exp(logs - logs.max(axis=-1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))
