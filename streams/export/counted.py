"""Replays blocks through the worker's join, and keeps what counted for one experiment.

Blocks hold only hashes of ids, so each impression is kept with the place of its record.
"""

from collections.abc import AsyncIterator, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from selector.bandit.arrays import Flags, Ints
from selector.experiments.experiment import Experiment
from selector.store.counts.rows import ARM_BITS, Rows, concatenate, members, positions
from selector.store.shard import Head
from streams.aggregate.increments import Increments
from streams.aggregate.join import Join
from streams.aggregate.watermark import Watermarks
from streams.blocks import ID, Block, recast, times_ms
from streams.export.spool import Spool, scatter

# The fields of an impression. Its source is a position in `Counted.partitions`.
_SHOWN: list[Any] = [*ID, ("source", "<u4"), ("offset", "<i8"), ("ts", "<i8"), ("arm", "<u4")]
_OUTCOME = np.dtype([*ID, ("ts", "<i8"), ("outcome", "u1"), ("value", "<i8")])

_ID_BUCKETS = 64  # Impressions meet their outcomes one bucket at a time.
_ROWS_IN_MEMORY = 500_000
_OFFSET_BITS = 17  # One group of rows covers 2^17 records of a partition.


class Counted(Increments):
    """Stands in for the join's increments."""

    def __init__(self, experiment: Experiment, span_ms: tuple[float, float], folder: Path) -> None:
        self.partitions: dict[tuple[str, int], int] = {}
        totals = "totals", "<i8", (len(experiment.options.outcome_names),)
        self.row_type = np.dtype([*_SHOWN, totals])
        self._experiment, self._span_ms = experiment, span_ms
        self._since = np.zeros(2**ARM_BITS)  # By position, which an older arm may have had.
        self._since[: len(experiment.arms)] = [arm.since for arm in experiment.arms]
        self._shown = Spool[Rows](folder / "shown")
        self._outcomes = Spool[Rows](folder / "outcomes")
        self._groups = Spool[Rows](folder / "groups")
        self._new_shown: list[Rows] = []
        self._new_outcomes: list[Rows] = []
        self._held = 0

    async def replay(self, blocks: AsyncIterator[Block], known: Mapping[int, Experiment]) -> None:
        """The blocks of one shard."""
        accounting = Head(installation="", shards=1).accounting
        join = Join(known, Watermarks(), accounting, increments=lambda _: self)
        async for block in blocks:
            places = [(each.topic, each.partition) for each in block.sources]
            self._sources = [self.partitions.setdefault(p, len(self.partitions)) for p in places]
            join.apply(block)
            join.drain()
            if self._held > _ROWS_IN_MEMORY:
                self._spill()
        self._spill()

    def groups(self) -> Iterator[Rows]:
        """After every shard's replay. Each is of one partition, in the order of its offsets."""
        for bucket in sorted(self._shown.keys):
            rows = self._with_totals(bucket)
            keys = rows["source"].astype(np.int64) << 40
            scatter(self._groups, keys | rows["offset"] >> _OFFSET_BITS, rows)
        for key in sorted(self._groups.keys):
            rows = concatenate(list(self._groups.take(key)))
            yield rows.take(np.argsort(rows["offset"]))

    def add_impressions(self, impressions: Rows) -> None:
        if len(impressions := impressions.compress(self._wanted(impressions))):
            rows = recast(impressions, np.dtype(_SHOWN))
            rows["source"] = np.take(self._sources, rows["source"])
            rows["ts"] = times_ms(impressions)
            self._new_shown.append(rows)
            self._held += len(rows)

    def add_outcomes(
        self, impressions: Rows, outcomes: Ints, values: Ints, delays_ms: Ints
    ) -> None:
        if (wanted := self._wanted(impressions)).any():
            rows = recast(impressions, _OUTCOME)
            rows["ts"], rows["outcome"], rows["value"] = times_ms(impressions), outcomes, values
            self._new_outcomes.append(rows.compress(wanted))
            self._held += len(rows)

    def add_late(self, *_: object) -> None:
        """They are in no total."""

    def rows(self) -> dict[int, Any]:
        return {}

    def _wanted(self, impressions: Rows) -> Flags:
        (start_ms, end_ms), seconds = self._span_ms, impressions["second"]
        wanted: Flags = members(impressions) == self._experiment.number
        wanted &= (start_ms <= (at_ms := times_ms(impressions))) & (at_ms < end_ms)
        wanted &= at_ms >= 1000 * self._since[positions(impressions)]
        for span in self._experiment.exclusions:
            wanted &= (seconds + 1 <= span.start) | (seconds >= span.end)
        return wanted

    def _spill(self) -> None:
        for spool, parts in (self._shown, self._new_shown), (self._outcomes, self._new_outcomes):
            if parts:
                rows = concatenate(parts)
                scatter(spool, (rows["id"] % _ID_BUCKETS).astype(np.int64), rows)
                parts.clear()
        self._held = 0

    def _with_totals(self, bucket: int) -> Rows:
        shown = concatenate(list(self._shown.take(bucket)))
        rows = recast(shown, self.row_type)
        keys = _impression_keys(rows)
        order = np.argsort(keys)
        for outcomes in self._outcomes.take(bucket):
            places = order[np.searchsorted(keys, _impression_keys(outcomes), sorter=order)]
            np.add.at(rows["totals"], (places, outcomes["outcome"]), outcomes["value"])
        return rows


def _impression_keys(rows: Rows) -> Rows:
    """An id can count again once its window has closed, so the time is part of the key."""
    return recast(rows, np.dtype([*ID, ("ts", "<i8")])).view("S20")
