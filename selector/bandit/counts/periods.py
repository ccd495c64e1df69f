"""Time cut into periods that widen with age, so that an experiment's history stays small.

Age counts from the experiment's newest impression, so time that merely passes merges nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from selector.bandit.arrays import TINY, Flags, Floats, Ints

DAY_S = 86_400

# Merging biases a comparison only where the split of the traffic changed, so the clearest changes
# stay boundaries. Their number bounds the storage; five standard errors are seldom chance.
_KEPT_CHANGES = 48
_CHANGE_CHI_SQUARE = 25
_WINDOWS = (1, 8, 64)  # In periods: a sharp change shows in the first, a faint one in the last.
_WATCHED_ARMS = 8  # The busiest. The split cannot move far without moving one of them.


@dataclass(frozen=True)
class Resolution:
    """Periods are `finest_s` × 2^n wide and aligned, so a period only ever merges into another.

    A period is as wide as it can be while it ended at least `keep` of its own widths ago.
    """

    finest_s: int
    keep: int
    daily: bool = False  # No period spans midnight UTC.

    def bounds(
        self, times_s: Ints, newest_s: Ints | int, cuts_s: Sequence[int] = ()
    ) -> tuple[Ints, Ints]:
        """The start and end of each time's period. No period spans one of the sorted `cuts_s`."""
        age = np.maximum(newest_s - times_s, 0)
        doublings = np.maximum(np.frexp(age // (self.keep * self.finest_s))[1] - 1, 0)
        width = np.int64(self.finest_s) << doublings
        too_young = (times_s // width + 1 + self.keep) * width > newest_s
        width = np.maximum(width >> too_young, self.finest_s)
        starts = times_s // width * width
        ends = starts + width
        if self.daily:
            midnight = times_s // DAY_S * DAY_S
            starts, ends = np.maximum(starts, midnight), np.minimum(ends, midnight + DAY_S)
        if len(cuts_s):
            edges = np.array([np.iinfo(np.int64).min, *cuts_s, np.iinfo(np.int64).max])
            after = np.searchsorted(edges, times_s, side="right")
            return np.maximum(starts, edges[after - 1]), np.minimum(ends, edges[after])
        return starts, ends


PERIODS = Resolution(finest_s=1, keep=16, daily=True)
"""Exact counts are kept by period."""

PAIR_BUCKETS = Resolution(finest_s=1, keep=4)
"""Merging cannot bias the sums of pairs. They are kept by time only to leave some of it out."""

COARSE_BUCKETS = Resolution(finest_s=16, keep=1)
"""Replicates are large, so they are kept just finely enough to drop an excluded span."""


def period_openings(
    starts_s: Ints, ends_s: Ints, impressions: Floats, cuts_s: Sequence[int] = ()
) -> Flags:
    """[B, P]: which spans begin a period; the others merge into the one before.

    The spans are sorted by start, and those that overlap always merge. `impressions` is [B, P, K].
    """
    reached = np.maximum.accumulate(ends_s, axis=-1)
    scheduled, _ = PERIODS.bounds(starts_s, reached[:, -1:], cuts_s)
    opens = scheduled[:, 1:] != scheduled[:, :-1]
    apart = (starts_s[:, 1:] >= reached[:, :-1]) & (ends_s[:, 1:] > starts_s[:, 1:])
    if (merging := apart & ~opens).any():
        scores = _split_changes(impressions) * merging
        if scores.shape[-1] > _KEPT_CHANGES:
            scores *= scores > np.partition(scores, -_KEPT_CHANGES - 1)[:, -_KEPT_CHANGES - 1, None]
        opens |= scores > _CHANGE_CHI_SQUARE
    return np.asarray(np.insert(opens & apart, 0, True, axis=-1))


def _split_changes(impressions: Floats) -> Floats:
    """[B, P − 1]: how clearly an arm's share differs on the two sides of each boundary.

    These are the local maxima of a moving-sum (MOSUM) change-point statistic. It reads no click,
    so choosing boundaries by it cannot bias the rates.
    """
    periods = impressions.shape[1]
    busiest = np.argsort(impressions.sum(axis=1, keepdims=True))[..., -_WATCHED_ARMS:]
    watched = np.take_along_axis(impressions, busiest, axis=-1)
    columns = np.concatenate([impressions.sum(axis=-1, keepdims=True), watched], axis=-1)
    running = np.insert(columns.cumsum(axis=1), 0, 0, axis=1)
    edges, best = np.arange(1, periods), np.zeros((len(impressions), periods - 1))
    for window in _WINDOWS:
        before = running[:, 1:-1] - running[:, np.maximum(edges - window, 0)]
        both = before + running[:, np.minimum(edges + window, periods)] - running[:, 1:-1]
        early = before[..., :1] / (both[..., :1] + TINY)
        share = both[..., 1:] / (both[..., :1] + TINY)
        variance = both[..., 1:] * (1 - share) * early * (1 - early) + 1
        scores = ((before[..., 1:] - early * both[..., 1:]) ** 2 / variance).max(axis=-1)
        if window > 1:
            scores[:, 1:] *= scores[:, 1:] > scores[:, :-1]
            scores[:, :-1] *= scores[:, :-1] >= scores[:, 1:]
        best = np.maximum(best, scores)
    return best
