"""Serving from an ensemble of linear reward models: a request takes one member's best arm."""

from collections.abc import Sequence

import numpy as np

from selector.bandit.arrays import Flags, Floats, Ints

Rows = Sequence[int] | Ints | None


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

    def favourites(self, encoded: bytes, rows: Rows = None) -> Flags:
        """[rows, members]: which of `rows`, or of all arms, each member rates highest."""
        rates = self.rates(encoded)
        return highest(rates if rows is None else rates.take(rows, axis=0))

    def wins(self, encoded: bytes, rows: Rows = None) -> Floats:
        """Each arm's chance of being a random member's best among `rows`."""
        return vote_shares(self.favourites(encoded, rows))


def highest(rates: Floats) -> Flags:
    flags: Flags = rates == np.maximum.reduce(rates)
    return flags


def vote_shares(favourites: Flags) -> Floats:
    """Each member has one vote, and splits it evenly among arms that tie."""
    votes = favourites.astype(np.float64)
    shares: Floats = votes.dot(np.reciprocal(np.add.reduce(votes))) / favourites.shape[1]
    return shares
