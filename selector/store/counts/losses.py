"""How many of an experiment's events came late, or found no impression.

An orphan names no experiment, so a shard keeps one table of its orphans and of the events that
were joined. An experiment is taken to have lost the share that all did while it ran.
"""

from collections.abc import Sequence

import numpy as np

from selector.bandit.arrays import TINY, Floats, Ints
from selector.bandit.counts.periods import COARSE_BUCKETS
from selector.experiments.experiment import Experiment
from selector.store.counts import rows as table
from selector.store.counts.rows import COUNT, ROW, Kind, Rows, Stream
from selector.store.counts.spans import Spans

_FEW = 20  # The share of so few events says little, and must not hide that of many.
_SPARE_BYTES = 16 * ROW.itemsize


class Orphans:
    """One shard's table, by the time at which each event was published."""

    def __init__(self, stored: bytes = b"") -> None:
        self.stored, self._merged_bytes = stored, 0

    def add(self, kind: Kind, stream: Stream, times_ms: Ints) -> None:
        if not len(times_ms):
            return
        seconds, counts = np.unique(times_ms // 1000, return_counts=True)
        labels = table.label(kind, group=stream)
        self.stored += table.new_rows(0 * seconds, seconds, labels, counts).tobytes()
        if len(self.stored) > self._merged_bytes + _SPARE_BYTES:
            rows = table.decode([[self.stored]])
            buckets = Spans.covering(rows).buckets(COARSE_BUCKETS, ())
            self.stored = table.summed(rows, buckets.of_rows).tobytes()
            self._merged_bytes = len(self.stored)


def worst_loss(
    experiments: Sequence[Experiment], late: Rows, counted: Floats, orphans: Rows, ran_s: Ints
) -> tuple[Floats, Floats]:
    """[B] each: how many were lost of the stream that lost the largest share, and that share.

    `counted` is [B, streams], and `ran_s` [2, B]: the first and last second of the impressions.
    """
    lost = np.zeros(counted.shape)
    np.add.at(lost, (table.members(late), table.groups(late)), late["sums"][:, COUNT])
    if (table.kinds(orphans) == Kind.LOST).any():
        unjoined, joined = _while_running(experiments, orphans, ran_s)
        lost, counted = np.hstack([lost, unjoined]), np.hstack([counted, joined])
    shares = lost / (lost + counted + TINY)
    worst = np.arange(len(lost)), (shares + (lost >= _FEW)).argmax(axis=1)
    return lost[worst], shares[worst]


def _while_running(experiments: Sequence[Experiment], rows: Rows, ran_s: Ints) -> Floats:
    """[2, B, streams]: orphans, and joined events. Those of a row are spread over its span."""
    options, starts, ends = experiments[0].options, rows["start"], rows["end"]
    windows_s = np.where(
        table.groups(rows) == Stream.CLICKS,
        options.click_window_s,
        max((options.closes_after_s(each.name) for each in options.outcomes), default=-np.inf),
    )
    since = np.maximum(starts, np.maximum(ran_s[0], experiments[0].evidence_from)[:, None])
    until = np.minimum(ends, ran_s[1, :, None] + windows_s)
    seconds = (until - since).clip(0)
    for member, experiment in enumerate(experiments):
        for span in experiment.exclusions:
            overlap = np.minimum(until[member], span.end) - np.maximum(since[member], span.start)
            seconds[member] -= overlap.clip(0)
    events = seconds.clip(0) * rows["sums"][:, COUNT] / (ends - starts)
    streams = table.groups(rows)[:, None] == np.arange(len(Stream))
    return np.array(
        [(events * (table.kinds(rows) == k)) @ streams for k in (Kind.LOST, Kind.JOINED)]
    )
