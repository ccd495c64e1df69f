"""What is known of each arm's reward per impression, as a distribution."""

import functools
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from selector.bandit.arrays import TINY, Flags, Floats, Ints

Z_95 = 1.959964

_MOST_SKEW = 2  # That of one click. Past it, the approximation below fails.


@dataclass(frozen=True)
class Posterior:
    """Pearson type III distributions over [..., K] arms: a mean, a spread and a skewness.

    The family holds the Gamma and the normal distribution, and matches three moments of a Beta.
    Its quantiles and its distribution function are those of Wilson and Hilferty (1931).
    """

    mean: Floats
    sd: Floats
    skew: Floats

    @classmethod
    def beta(cls, alpha: Floats, size: Floats) -> Posterior:
        """`size` is the sum of the two parameters."""
        mean = alpha / size
        sd = np.sqrt(mean * (1 - mean) / (size + 1))
        return cls(mean, sd, 2 * (1 - 2 * mean) / ((size + 2) * sd + TINY))

    def pick(self, index: Flags | Ints | int) -> Posterior:
        """The same, of the experiments that a NumPy index selects."""
        return Posterior(self.mean[index], self.sd[index], self.skew[index])

    def of(self, arms: Ints) -> Posterior:
        """[..., 1]: of one arm in each experiment."""
        parts = (self.mean, self.sd, self.skew)
        return Posterior(*(np.take_along_axis(part, arms[..., None], axis=-1) for part in parts))

    def lifted(self, lift: Floats | float) -> Posterior:
        """Higher by that part of its size, whichever its sign."""
        factor = 1 + lift * np.sign(self.mean)
        return Posterior(self.mean * factor, self.sd * np.abs(factor), self.skew)

    def below(self, rates: Floats) -> Floats:
        """[..., K, n]: each arm's chance of lying below each of [..., n] rates."""
        bend = self._bend
        scores = rates[..., None, :] - self.mean[..., None]
        scores *= 3 * bend / (self.sd[..., None] + TINY)
        scores = np.cbrt(scores + 1)
        scores -= 1
        scores /= bend
        scores += bend
        return np.asarray(ndtr(scores, out=scores))

    def at(self, scores: Floats) -> Floats:
        """[..., K, n]: each arm's quantiles at n standard normal scores."""
        bend, sd = self._bend, self.sd[..., None]
        shifted = scores - bend
        cubic = shifted * (sd * bend**2 / 3)
        for coefficient in (sd * bend, sd):  # Horner's rule, in place.
            cubic += coefficient
            cubic *= shifted
        cubic += self.mean[..., None]
        return cubic

    def interval(self) -> Floats:
        """[..., K, 2]: the central 95%."""
        return self.at(np.array([-Z_95, Z_95]))

    @functools.cached_property
    def _bend(self) -> Floats:
        """A sixth of the skewness, and never quite zero."""
        bend = self.skew.clip(-_MOST_SKEW, _MOST_SKEW) / 6
        return np.where(np.abs(bend) > 1e-7, bend, 1e-7)[..., None]


@functools.cache
def normal_scores(count: int) -> Floats:
    """Evenly spaced quantiles of the standard normal distribution."""
    return ndtri((np.arange(count) + 0.5) / count)
