"""What is known of each arm's reward per impression, as a distribution."""

import functools
from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv, ndtr, ndtri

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

    def below(self, points: Floats) -> Floats:
        """[..., K, n]: each arm's chance of lying below n points of the normal scale."""
        centre, spread = self.normal
        scores = (points[..., None, :] - centre[..., None]) / np.maximum(spread[..., None], 1e-100)
        if self.size is not None:
            bend = self._bend
            scores = np.log1p(np.maximum(bend * scores, 1e-12 - 1)) / bend + bend / 2
        return np.asarray(ndtr(scores))

    def points(self, scores: Floats) -> Floats:
        """[..., K, n]: each arm's quantiles on the normal scale, at n standard normal scores."""
        centre, spread = self.normal
        if self.size is not None:
            scores = np.expm1(self._bend * (scores - self._bend / 2)) / self._bend
        return centre[..., None] + spread[..., None] * scores

    def at(self, scores: Floats) -> Floats:
        """The same quantiles as rewards."""
        return self.from_normal(self.points(scores))

    @functools.cached_property
    def _bend(self) -> Floats:
        """A third of the skew that is left on the normal scale, and never quite zero.

        It is slight, but it is the upper tail of an arm with few clicks, which decides verdicts.
        """
        assert self.size is not None
        clicks, misses = (np.maximum(p * self.size, 1) for p in (self.mean, 1 - self.mean))
        bend = (clicks**-0.5 - misses**-0.5) / 6
        return np.where(np.abs(bend) > 1e-9, bend, 1e-9)[..., None]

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
