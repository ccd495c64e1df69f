"""Serving from an ensemble of linear reward models: a request takes one member's best arm."""

from collections.abc import Sequence

import numpy as np

from selector.bandit.arrays import Floats, Ints


class Ensemble:
    """`models` is [members, arms, D]: an intercept, then a weight for each encoded column."""

    def __init__(self, models: Floats) -> None:
        self._members, self._arms, size = models.shape
        self._weights = np.ascontiguousarray(models.T.reshape(size, -1), dtype=np.float64)

    def rates(self, encoded: bytes) -> Floats:
        """[arms, members]: the reward that each member expects of each arm in this context."""
        x = np.frombuffer(b"\1" + encoded, np.int8).astype(np.float64)
        rates: Floats = x.dot(self._weights)
        return rates.reshape(self._arms, self._members)

    def wins(self, encoded: bytes, rows: Sequence[int] | Ints | None = None) -> Floats:
        """Each arm's chance of being a random member's best among `rows`. Ties are shared."""
        rates = self.rates(encoded)
        return member_wins(rates if rows is None else rates.take(rows, axis=0))


def member_wins(rates: Floats) -> Floats:
    """The share of the columns of [arms, members] in which each arm is highest."""
    best = (rates == np.maximum.reduce(rates)).astype(np.float64)
    wins: Floats = best.dot(np.reciprocal(np.add.reduce(best)))
    return wins / rates.shape[1]
