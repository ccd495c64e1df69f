"""Serving from an ensemble of linear reward models: a request takes one member's best arm."""

from collections.abc import Sequence
from struct import Struct

import numpy as np

from selector.bandit.arrays import Flags, Floats, Ints

Rows = Sequence[int] | Ints | None


class Ensemble:
    """`models` is [members, arms, D]: an intercept, then a weight for each encoded column."""

    def __init__(self, models: Floats) -> None:
        self._members, self._arms, size = models.shape
        self._weights = np.ascontiguousarray(models.T.reshape(size, -1), dtype=np.float64)
        self._unpack, self._as_doubles = Struct(f"{size - 1}b").unpack, Struct(f"{size}d").pack

    def rates(self, encoded: bytes) -> Floats:
        """[arms, members]: the reward that each member expects of each arm in this context."""
        x = np.frombuffer(self._as_doubles(1, *self._unpack(encoded)))
        rates: Floats = x.dot(self._weights)
        return rates.reshape(self._arms, self._members)

    def wins(self, encoded: bytes, rows: Rows = None) -> Floats:
        return np.array(self.votes(encoded, rows))

    def votes(self, encoded: bytes, rows: Rows = None) -> list[float]:
        """Each arm's chance of being a random member's best among `rows`, or among all arms.

        Counting bits takes a fraction of the time of the array sums, which only ties need.
        """
        rates, size = self.rates(encoded), self._members
        favourites = highest(rates if rows is None else rates.take(rows, axis=0))
        flags = favourites.tobytes()
        counts = [
            int.from_bytes(flags[i : i + size]).bit_count() for i in range(0, len(flags), size)
        ]
        if sum(counts) == size:
            return [count / size for count in counts]
        tied: list[float] = vote_shares(favourites).tolist()
        return tied


def highest(rates: Floats) -> Flags:
    flags: Flags = rates == np.maximum.reduce(rates)
    return flags


def vote_shares(favourites: Flags) -> Floats:
    """Each member has one vote, and splits it evenly among arms that tie."""
    votes = favourites.astype(np.float64)
    shares: Floats = votes.dot(np.reciprocal(np.add.reduce(votes))) / favourites.shape[1]
    return shares
