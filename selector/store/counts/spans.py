"""Which rows of a batch belong to the same period, or the same bucket of time."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from selector.bandit.arrays import Flags, Ints
from selector.bandit.counts.periods import Resolution, period_openings
from selector.store.counts import rows as table
from selector.store.counts.rows import Kind, Rows

MAX_STRATA = 64  # In an experiment. The busiest are compared, and the others only counted.
_WATCHED_ARMS = 8  # As many as `period_openings` looks at. The others are summed for it.
_SECONDS = 2**32 - 1


@dataclass(frozen=True)
class Spans:
    """Stretches of time that do not overlap, sorted by member and then by time."""

    of_rows: Ints  # The span that each row lies in.
    members: Ints
    starts: Ints
    ends: Ints

    @classmethod
    def covering(cls, *tables: Rows) -> Spans:
        """Rows that overlap are in one span, since their events cannot be told apart in time."""
        owners = np.concatenate([table.members(rows) for rows in tables]) << 32
        starts = owners | np.concatenate([rows["start"] for rows in tables])
        ends = owners | np.concatenate([rows["end"] for rows in tables])
        order = np.argsort(starts)
        starts, reached = starts[order], np.maximum.accumulate(ends[order])
        opens = np.ones(len(order), np.bool_)
        opens[1:] = starts[1:] >= reached[:-1]
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        return cls(places, starts >> 32, starts & _SECONDS, reached & _SECONDS).joined(opens)

    @cached_property
    def places(self) -> Ints:
        """Each span's number among its member's."""
        return np.arange(len(self.members)) - np.searchsorted(self.members, self.members)

    def joined(self, opens: Flags) -> Spans:
        """A span that does not open a new one is joined to the one before it."""
        ends = self.ends[np.roll(opens, -1)]
        return Spans(
            (opens.cumsum() - 1)[self.of_rows], self.members[opens], self.starts[opens], ends
        )

    def changes(self, *keys: Ints) -> Flags:
        """Where the member or a key differs from the span before."""
        changed = np.ones(len(self.members), np.bool_)
        changed[1:] = np.any([key[1:] != key[:-1] for key in (self.members, *keys)], axis=0)
        return changed

    def padded(self, batch: int) -> tuple[Ints, Ints]:
        """[B, P] starts and ends, as a `Tally` has them."""
        ends = np.zeros((batch, self.places.max(initial=0) + 1), np.int64)
        ends[self.members, self.places] = self.ends
        ends = np.maximum.accumulate(ends, axis=1)
        starts = ends.copy()
        starts[self.members, self.places] = self.starts
        return starts, ends

    def buckets(self, resolution: Resolution, cuts: Sequence[int]) -> Spans:
        newest = self.ends[np.searchsorted(self.members, self.members, side="right") - 1]
        scheduled, _ = resolution.bounds(self.starts, newest, cuts)
        return self.joined(self.changes(scheduled, self._cuts_passed(cuts)))

    def periods(self, rows: Rows, cuts: Sequence[int]) -> Spans:
        """`rows` are those that the spans cover."""
        if not len(rows):
            return self
        batch, owners = int(self.members[-1]) + 1, table.members(rows)
        starts, ends = self.padded(batch)
        shown = table.counts(rows) * (table.kinds(rows) == Kind.IMPRESSIONS)
        columns = table.positions(rows)
        if columns.max() > _WATCHED_ARMS:
            columns = np.minimum(_arm_ranks(owners, columns, shown), _WATCHED_ARMS)
        width = int(columns.max()) + 1
        cells = (owners * starts.shape[1] + self.places[self.of_rows]) * width + columns
        impressions = np.bincount(cells, shown, starts.size * width).astype(np.float64, copy=False)
        opens = period_openings(starts, ends, impressions.reshape(batch, -1, width), cuts)
        return self.joined(opens[self.members, self.places] | self.changes(self._cuts_passed(cuts)))

    def _cuts_passed(self, cuts: Sequence[int]) -> Ints:
        """It sets apart a span that was merged across a cut before the cut was made."""
        return np.searchsorted(cuts, self.starts, side="right") + np.searchsorted(cuts, self.ends)


def in_periods(rows: Rows) -> Flags:
    return np.asarray(table.kinds(rows) <= Kind.BIDS)


def strata(rows: Rows) -> Ints:
    """Each row's stratum by its rank in its experiment, or -1 if it is not compared."""
    labels = table.groups(rows)
    found = np.where(labels == table.UNCOMPARED, -1, 0)
    compared = np.flatnonzero((found == 0) & (table.kinds(rows) <= Kind.OUTCOME))
    if labels[compared].any():
        rows = rows.take(compared)
        keys, inverse = np.unique(table.members(rows) << 32 | labels[compared], return_inverse=True)
        shown = np.bincount(inverse, table.counts(rows) * (table.kinds(rows) == Kind.IMPRESSIONS))
        owners, ranks = keys >> 32, np.empty(len(keys), np.int64)
        ranks[np.lexsort((-shown, owners))] = np.arange(len(keys)) - np.searchsorted(owners, owners)
        found[compared] = np.where(ranks < MAX_STRATA, ranks, -1)[inverse]
    return found


def _arm_ranks(owners: Ints, arms: Ints, shown: Ints) -> Ints:
    """For each row, how many of its experiment's arms are busier than its own."""
    arms = (arms + 1) & table.HOLDOUT  # The holdout comes first, which keeps the table narrow.
    width = int(arms.max()) + 1
    totals = np.bincount(owners * width + arms, shown, (owners.max() + 1) * width)
    order = np.argsort(-totals.reshape(-1, width), axis=1, kind="stable")
    return np.asarray(np.argsort(order, axis=1)[owners, arms])
