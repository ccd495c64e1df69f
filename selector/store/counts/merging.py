"""Rewrites a shard's rows as one for each arm, label and period or bucket. No total changes."""

from collections.abc import Sequence

import numpy as np

from selector.bandit.counts.periods import COARSE_BUCKETS, PAIR_BUCKETS
from selector.experiments.experiment import Experiment
from selector.store.counts import rows as table
from selector.store.counts.exclusions import current
from selector.store.counts.replicates import fold
from selector.store.counts.rows import Kind, Rows, Stored
from selector.store.counts.spans import Spans, in_periods, strata


def merge_key(experiment: Experiment) -> object:
    """Experiments with equal keys can be merged in one batch."""
    return experiment.options.replicates, tuple(experiment.cuts)


def merged(
    experiments: Sequence[Experiment], stored: Sequence[Stored], others: Sequence[Sequence[bytes]]
) -> list[Stored]:
    """`others` holds each experiment's counts on other shards.

    The periods and the busiest strata are chosen with those too. A change of split that is clear
    in all the traffic may not be in one shard's, and a shard that merged across it would hide it.
    """
    replicates, cuts = experiments[0].options.replicates, experiments[0].cuts
    stored = [current(e, [each])[0] for e, each in zip(experiments, stored, strict=True)]
    rows = table.decode([[each.counts] for each in stored])
    dense = table.decode([[each.replicates] for each in stored], table.row_type(1 + replicates))

    single = table.singles(rows)
    events = rows.compress(single)
    buckets = Spans.covering(events, dense).buckets(COARSE_BUCKETS, cuts).of_rows
    few, folded, added = fold(events, buckets[: len(events)], replicates)
    dense = table.concatenate([dense, added])
    dense = table.summed(dense, Spans.covering(dense).buckets(COARSE_BUCKETS, cuts).of_rows)

    rows = table.concatenate([rows.compress(~single), table.without_seeds(folded)])
    witnesses = table.concatenate([few, table.decode(others)])
    parts = [few, _by_period(rows.compress(in_periods(rows)), witnesses, cuts)]
    for kind in (Kind.PAIR, Kind.LOST):
        part = rows.compress(table.kinds(rows) == kind)
        parts.append(table.summed(part, Spans.covering(part).buckets(PAIR_BUCKETS, cuts).of_rows))
    counts, sums = table.encode(table.concatenate(parts)), table.encode(dense)
    return [Stored(counts.get(n, b""), sums.get(n, b"")) for n in range(len(stored))]


def _by_period(rows: Rows, witnesses: Rows, cuts: Sequence[int]) -> Rows:
    every = table.concatenate([rows, witnesses.compress(in_periods(witnesses))])
    periods = Spans.covering(every).periods(every, cuts).of_rows[: len(rows)]
    rows["label"][np.flatnonzero(strata(every)[: len(rows)] < 0)] |= table.UNCOMPARED
    return table.summed(rows, periods)
