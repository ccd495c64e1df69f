"""What is known of each arm's reward per impression, as a distribution."""

import functools
from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv, ndtri

from selector.bandit.arrays import Flags, Floats

Z_95 = 1.959964


@dataclass(frozen=True)
class Posterior:
    """Beta distributions for click rates and normal ones for values, over [..., K] arms."""

    mean: Floats
    sd: Floats
    clicks: Floats  # How many independent clicks the data is worth.
    size: Floats | None = None  # For a Beta distribution, the sum of its two parameters.

    @classmethod
    def beta(cls, alpha: Floats, size: Floats, clicks: Floats) -> "Posterior":
        mean = alpha / size
        return cls(mean, np.sqrt(mean * (1 - mean) / (size + 1)), clicks, size)

    def pick(self, index: Flags | list[int] | int) -> "Posterior":
        """The same, of the arms (or runs) that a NumPy index selects."""
        size = None if self.size is None else self.size[index]
        return Posterior(self.mean[index], self.sd[index], self.clicks[index], size)

    @functools.cached_property
    def normal(self) -> tuple[Floats, Floats]:
        """Centre and spread on a scale where the posterior is all but normal.

        For a Beta distribution that is the arcsine of the square root. The order of draws is kept.
        """
        if self.size is None:
            return self.mean, self.sd
        centre = (self.mean * self.size - 0.25) / np.maximum(self.size - 0.5, 0.5)
        return np.arcsin(np.sqrt(centre.clip(0, 1))), 0.5 / np.sqrt(self.size)

    def from_normal(self, points: Floats) -> Floats:
        return points if self.size is None else np.sin(points.clip(0, np.pi / 2)) ** 2

    def at(self, scores: Floats) -> Floats:
        """[..., K, n]: each arm's reward at n standard normal scores."""
        centre, spread = self.normal
        return self.from_normal(centre[..., None] + spread[..., None] * scores)

    def interval(self) -> Floats:
        """[..., K, 2]: the central 95%."""
        if self.size is None:
            return self.at(np.array([-Z_95, Z_95]))
        alpha, beta = self.mean * self.size, (1 - self.mean) * self.size
        return np.asarray(betaincinv(alpha[..., None], beta[..., None], [0.025, 0.975]), np.float64)


@functools.cache
def normal_scores(count: int) -> Floats:
    """Evenly spaced quantiles of the standard normal distribution."""
    return ndtri((np.arange(count) + 0.5) / count)
