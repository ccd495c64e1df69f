"""Adds single events up into rows of replicates, wherever that takes less room than they do."""

from collections.abc import Iterator

import numpy as np

from selector.bandit.arrays import Encoded, Ints
from selector.bandit.counts import bootstrap
from selector.store.counts import rows as table
from selector.store.counts.rows import COUNT, ROW, TOTAL, Kind, Rows

_MOMENTS_PER_STEP = 4_000_000  # Keeps each temporary array to 32 MB.


def fold(singles: Rows, buckets: Ints, replicates: int) -> tuple[Rows, Rows, Rows]:
    """The rows that stay single, the others, and those others' replicates."""
    order, firsts = table.runs(singles["arm"], singles["label"] & table.SERIES, buckets)
    sizes = np.diff(firsts, append=len(order))
    many = sizes * ROW.itemsize > table.row_type(1 + replicates).itemsize
    chosen = np.repeat(many, sizes)
    folded, runs = singles.take(order[chosen]), np.repeat(np.arange(many.sum()), sizes[many])
    sums = _sum_runs(folded, runs, replicates, np.empty((len(folded), 0), np.int8))
    return singles.take(order[~chosen]), folded, _joined(sums, replicates)


def fold_all(singles: Rows, buckets: Ints, replicates: int, features: Encoded) -> Rows:
    """A single row has no room for features, so those of such experiments never stay single."""
    order, firsts = table.runs(singles["arm"], singles["label"] & table.SERIES, buckets)
    runs = np.repeat(np.arange(len(firsts)), np.diff(firsts, append=len(order)))
    return _joined(_sum_runs(singles.take(order), runs, replicates, features[order]), replicates)


def _joined(tables: Iterator[Rows], replicates: int) -> Rows:
    return table.concatenate([np.empty(0, table.row_type(1 + replicates)), *tables])


def _sum_runs(rows: Rows, runs: Ints, replicates: int, features: Encoded) -> Iterator[Rows]:
    step = _MOMENTS_PER_STEP // (bootstrap.moment_count(features.shape[1])[0] + replicates)
    shown = table.kinds(rows) == Kind.IMPRESSIONS
    for impressions in (True, False):
        places = np.flatnonzero(shown == impressions)
        for start in range(0, len(places), step):
            piece = places[start : start + step]
            events = rows.take(piece)
            x = features[piece]
            moments = (
                bootstrap.impression_moments(x)
                if impressions
                else bootstrap.reward_moments(x, events["sums"][:, TOTAL])
            )
            yield _rows_of(
                events, np.flatnonzero(np.diff(runs[piece], prepend=-1)), moments, replicates
            )


def _rows_of(events: Rows, firsts: Ints, moments: Ints, replicates: int) -> Rows:
    """A row for each run and moment, unless it is all zeros, as those of two categories are."""
    bits = bootstrap.weights(events["sums"][:, COUNT].view(np.uint64), replicates)
    sums = bootstrap.weighted_sums(bits, moments, firsts)
    runs, numbers = np.nonzero(sums.any(axis=1))
    found = table.hulls(events, firsts, table.row_type(1 + replicates)).take(runs)
    found["label"] = found["label"] & table.SERIES | numbers
    found["sums"] = sums[runs, :, numbers]
    return found
