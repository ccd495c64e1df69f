"""A linear mixed model: weights that all arms share, plus each arm's random effects.

The shared weights have a standard normal prior, and the random effects a normal one with a given
covariance, which may be singular. Arrays have a leading axis of N cases, solved side by side.
"""

from dataclasses import dataclass

import numpy as np

from selector.bandit.arrays import Floats

_MOST_DATA = 1e9  # As a multiple of the prior. Doubles then keep seven digits of the prior.


@dataclass(frozen=True)
class Sums:
    """XᵀX and Xᵀy, both divided by the variance of the noise."""

    gram: Floats  # [N, K, D, D]
    score: Floats  # [N, K, D, 1]

    def __getitem__(self, cases: slice) -> Sums:
        return Sums(self.gram[cases], self.score[cases])

    def times(self, factor: float) -> Sums:
        return Sums(self.gram * factor, self.score * factor)

    def bounded(self) -> Sums:
        """Keeps the prior from being rounded away: one-hot columns are singular without it."""
        return self.times(_MOST_DATA / max(self.gram[0, :, 0, 0].sum(), _MOST_DATA))


class Pooled:
    """The posterior, with the arms integrated out one by one so that the cost is linear in K."""

    def __init__(self, sums: Sums, covariance: Floats) -> None:
        identity = np.eye(covariance.shape[-1])
        self._sums = sums
        self._covariance = covariance[:, None]
        self._widening = identity + sums.gram @ self._covariance
        discount = np.linalg.inv(self._widening)
        self._gram, self._score = discount @ sums.gram, discount @ sums.score
        self._precision = identity + self._gram.sum(axis=1)
        self.shared: Floats = np.linalg.solve(self._precision, self._score.sum(axis=1))  # [N, D, 1]

    def weights(self) -> Floats:
        """[N, K, D, 1]: each arm's posterior mean."""
        shared = self.shared[:, None]
        return np.asarray(shared + self._covariance @ (self._score - self._gram @ shared))

    def log_evidence(self) -> Floats:
        """[N]: the log marginal likelihood, less a constant that no covariance changes."""
        explained = (self._sums.score * self.weights()).sum(axis=(1, 2, 3))
        freedom = _log_determinant(self._widening).sum(axis=1) + _log_determinant(self._precision)
        return np.asarray((explained - freedom) / 2)


def _log_determinant(matrices: Floats) -> Floats:
    return np.asarray(np.linalg.slogdet(matrices).logabsdet)
