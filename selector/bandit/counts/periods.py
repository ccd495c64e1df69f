"""Time cut into periods that widen with age, so that an arm's history stays small."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from selector.bandit.arrays import Ints


@dataclass(frozen=True)
class Resolution:
    """Periods are `finest_s` × 2^n wide and aligned, so a period only ever merges into another.

    A period is as wide as it can be while it ended at least `keep` of its own widths ago.
    """

    finest_s: int
    keep: int

    def bounds(self, times_s: Ints, now: float, cuts: Sequence[int] = ()) -> tuple[Ints, Ints]:
        """The start and end of each time's period. No period spans one of the sorted `cuts`."""
        age = np.maximum(int(now) - times_s, 0)
        level = np.maximum(np.frexp(age // (self.keep * self.finest_s))[1] - 1, 0)
        width = np.int64(self.finest_s) << level
        too_young = (times_s // width + 1 + self.keep) * width > now
        width = np.maximum(width >> too_young, self.finest_s)
        starts = times_s // width * width
        ends = starts + width
        if len(cuts):
            edges = np.array([np.iinfo(np.int64).min, *cuts, np.iinfo(np.int64).max])
            after = np.searchsorted(edges, times_s, side="right")
            return np.maximum(starts, edges[after - 1]), np.minimum(ends, edges[after])
        return starts, ends


PERIODS = Resolution(finest_s=1, keep=16)
"""Exact counts are kept by period."""

COARSE_BUCKETS = Resolution(finest_s=16, keep=1)
"""Replicates are large, so they are kept by era: just finely enough to drop an excluded span."""
