"""The rows of one experiment on one shard that no longer count."""

from collections.abc import Sequence

import numpy as np

from selector.bandit.arrays import Flags, Floats, Ints
from selector.experiments.experiment import Experiment
from selector.store.counts import rows as table
from selector.store.counts.rows import Kind, Rows, Stored
from selector.store.counts.spans import Spans, in_periods


def current(experiment: Experiment, shards: Sequence[Stored]) -> Sequence[Stored]:
    """Without the rows that will never count again."""
    fitted = bool(experiment.options.features)
    if any(arm.since or (fitted and arm.retired) for arm in experiment.arms):
        return [_current(experiment, each) for each in shards]
    return shards


def _current(experiment: Experiment, stored: Stored) -> Stored:
    """An arm that took another's position has none of its rows, as an arm or as a rival.

    A retired arm keeps its counts, but not its large sums over the features.
    """
    rows, dense = _decode(experiment, stored)
    since, arms = np.zeros(table.HOLDOUT + 1), experiment.arms
    since[: len(arms)] = [arm.since for arm in arms]
    rivals: Ints = np.where(table.kinds(rows) == Kind.PAIR, table.groups(rows), table.HOLDOUT)
    rows = rows.compress(_after(rows, since, table.positions(rows)) & _after(rows, since, rivals))
    if experiment.options.features:
        since[[row for row, arm in enumerate(arms) if arm.retired]] = np.inf
    dense = dense.compress(_after(dense, since, table.positions(dense)))
    return Stored(rows.tobytes(), dense.tobytes())


def _after(rows: Rows, since: Floats, arms: Ints) -> Flags:
    bounds: Floats = since[arms]
    return np.asarray(rows["start"] >= bounds)


def counted(experiment: Experiment, shards: Sequence[Stored]) -> Sequence[Stored]:
    shards = current(experiment, shards)
    return [_outside(experiment, each) for each in shards] if experiment.exclusions else shards


def _outside(experiment: Experiment, stored: Stored) -> Stored:
    """Without each period or bucket that an exclusion overlaps, for all arms and outcomes."""
    rows, dense = _decode(experiment, stored)
    single = np.flatnonzero(table.singles(rows))
    unsampled, dropped = np.split(_excluded(experiment, rows.take(single), dense), [len(single)])
    rows[single[unsampled]] = table.without_seeds(rows.take(single[unsampled]))
    families = in_periods(rows), table.kinds(rows) == Kind.PAIR, table.kinds(rows) == Kind.LOST
    parts = [rows.compress(family) for family in families]
    kept = table.concatenate([part.compress(~_excluded(experiment, part)) for part in parts])
    return Stored(kept.tobytes(), dense.compress(~dropped).tobytes())


def _decode(experiment: Experiment, stored: Stored) -> tuple[Rows, Rows]:
    kind = table.row_type(1 + experiment.options.replicates)
    return table.decode([[stored.counts]]), table.decode([[stored.replicates]], kind)


def _excluded(experiment: Experiment, *tables: Rows) -> Flags:
    spans = Spans.covering(*tables)
    overlaps = [(spans.ends > e.start) & (spans.starts < e.end) for e in experiment.exclusions]
    return np.asarray(np.any(overlaps, axis=0)[spans.of_rows])
