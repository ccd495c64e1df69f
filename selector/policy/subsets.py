"""Win chances among any list of eligible arms, from one sort of all the arms' rates."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from selector.bandit.arrays import Floats
from selector.bandit.matching import win_chances

_NEGLIGIBLE = 5e-10  # The chance that may be left out: half the tolerance in docs/policy.md.
_MAX_SORTED = 2**17  # Rates. Sorting more would hold up one request for over 10 ms.
_SORT_COST = 3  # Of sorting one position, in scans of one.
_LAST_RANK = 1e-30  # In place of 0, so that it can be divided by.


class SortedRates:
    """Gives what `win_chances` gives for some rows of `rates`, with no sort for each request.

    Going down the rates of the eligible arms, a rate with r smaller ones in its arm is passed with
    a chance of r / (r + 1). It wins with 1 / r times the chance of passing it and all above it.
    """

    def __init__(self, rates: Floats) -> None:
        self._rates = rates
        self._arms, self._replicates = rates.shape
        self._untied = 0  # How many rates there are above the highest that two arms share.
        if rates.size <= _MAX_SORTED:
            self._sort()

    def _sort(self) -> None:
        flat = np.sort(self._rates, axis=1).ravel()
        order = np.argsort(flat, kind="stable")[::-1]
        self._owners, ranks = np.divmod(order, self._replicates)
        self._odds = 1 / np.maximum(ranks, _LAST_RANK)
        self._passes = 1 / (1 + self._odds)
        self._positions = np.empty(self._rates.shape, np.int32)  # They sort faster.
        self._positions.flat[order] = np.arange(len(order))
        values = flat[order]
        tied = values[1:][(values[1:] == values[:-1]) & (self._owners[1:] != self._owners[:-1])]
        self._untied = int(np.count_nonzero(values > tied.max(initial=-np.inf)))
        # For each length of list: how far down it usually has to go, with a margin.
        fallen = -np.log(np.maximum(self._passes, 0.5)).cumsum()
        needed = -1.2 * math.log(_NEGLIGIBLE) * self._arms / np.arange(1, self._arms + 1)
        depths = np.minimum(np.searchsorted(fallen, needed) + 1, self._untied)
        self._depths: list[int] = depths.tolist()

    def wins(self, rows: Sequence[int]) -> list[float]:
        if self._untied:
            depth = self._depths[len(rows) - 1]
            if depth < _SORT_COST * len(rows) * self._replicates:
                flags = bytearray(self._arms)
                for row in rows:
                    flags[row] = 1
                eligible = np.frombuffer(flags, np.bool_).take(self._owners[:depth], mode="wrap")
                if wins := self._wins(eligible.nonzero()[0], rows):
                    return wins
            points = self._positions.take(rows, axis=0).ravel()
            points.sort()
            if wins := self._wins(points[: points.searchsorted(self._untied)], rows):
                return wins
        chances: list[float] = win_chances(self._rates.take(rows, axis=0)).tolist()
        return chances

    def _wins(self, points: NDArray[np.integer], rows: Sequence[int]) -> list[float] | None:
        """None if the draw may well be decided below the last of `points`."""
        passed = np.multiply.accumulate(self._passes[points])
        if not len(points) or passed[-1] > _NEGLIGIBLE:
            return None
        passed *= self._odds[points]
        totals = np.bincount(self._owners[points], passed, self._arms)
        wins: list[float] = totals.take(rows).tolist()
        return wins
