"""Writes an experiment's counted impressions to a file, in memory that does not grow with it."""

import contextlib
import math
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
from aiokafka import ConsumerRecord, TopicPartition
from msgspec import Struct

from selector.errors import AdpickError, NotFound
from selector.events.mapping import RejectedEvent
from selector.events.schema import Impression
from selector.experiments.experiment import Experiment
from selector.kafka.admin import Cluster, open_cluster, read_range
from selector.kafka.clients import kafka_errors
from selector.kafka.control import ControlLog
from selector.kafka.readers import Readers
from selector.settings import Settings
from selector.store.counts.rows import Rows
from streams.blocks import ID, hash_id, recast
from streams.export.counted import Counted
from streams.export.history import History
from streams.export.table import table
from streams.export.writers import WRITERS
from streams.intake.catalog import Catalog


class Exported(Struct):
    impressions: int = 0
    clicks: int = 0
    missing: int = 0  # Counted, but their records are gone or no longer fit the mapping.
    complete_from: float | None = None  # Set if Kafka has dropped blocks from before this time.


async def export(
    settings: Settings, name: str, path: Path, start: float | None = None, end: float | None = None
) -> Exported:
    """Impressions whose own time, in epoch seconds, is from `start` up to `end`."""
    if path.suffix not in WRITERS:
        raise AdpickError(f"the output's name must end in {', '.join(WRITERS)}")
    readers, catalog = Readers(settings), Catalog()
    async with ControlLog(settings, on_change=catalog.learn) as control:
        if (experiment := control.experiments.get(name)) is None:
            raise NotFound(f"there is no experiment {name!r}")
        shards = (await control.installation()).shards
    span_ms = (start or 0) * 1000, math.inf if end is None else end * 1000
    # A copy, or a click that waits for its impression, can come this much before it.
    from_ms = max(round(span_ms[0] - 2 * (catalog.longest_window_ms + settings.grace_s * 1000)), 0)
    with _draft(path) as (folder, file):
        async with (
            kafka_errors(settings, None),
            open_cluster(settings, "read_committed") as cluster,
        ):
            history = History(settings, cluster, catalog, folder)
            counted = Counted(experiment, span_ms, folder)
            await history.encode_unread(readers, shards)
            for shard in range(shards):
                await counted.replay(history.blocks(shard, from_ms), control.numbered)
            result = await _write(_Records(settings, cluster, readers), counted, experiment, file)
    result.complete_from = history.complete_from_ms / 1000 or None
    return result


@contextlib.contextmanager
def _draft(path: Path) -> Iterator[tuple[Path, BinaryIO]]:
    """A scratch folder beside the output, and a file that becomes the output once it is whole."""
    try:
        with tempfile.TemporaryDirectory(prefix=".adpick-", dir=path.parent) as folder:
            with (draft := Path(folder, path.name)).open("wb") as file:
                yield Path(folder), file
            draft.replace(path)
    except OSError as error:
        raise AdpickError(f"cannot write {path}: {error.strerror}") from None


async def _write(
    records: _Records, counted: Counted, experiment: Experiment, file: BinaryIO
) -> Exported:
    result, now_s, partitions = Exported(), time.time(), list(counted.partitions)
    empty = table(experiment, np.empty(0, counted.row_type), [], now_s)
    with WRITERS[Path(file.name).suffix](file, empty) as write:
        for group in counted.groups():
            result.missing += len(group)
            partition = TopicPartition(*partitions[group["source"][0]])
            async for rows, events in records.of(partition, group):
                write(written := table(experiment, rows, events, now_s))
                result.impressions += len(rows)
                result.clicks += int(written["click"].to_numpy().sum())
    result.missing -= result.impressions
    return result


class _Records(Struct):
    """Finds each counted impression's record on its input topic."""

    settings: Settings
    cluster: Cluster
    readers: Readers

    async def of(
        self, partition: TopicPartition, rows: Rows
    ) -> AsyncIterator[tuple[Rows, list[Impression]]]:
        if partition.topic not in self.readers:
            return
        offsets = np.ascontiguousarray(rows["offset"])
        start = max(int(offsets[0]), (await self.cluster.starts([partition]))[partition])
        end = min(int(offsets[-1]) + 1, (await self.cluster.ends([partition]))[partition])
        async for records in read_range(self.settings, {partition: start}, {partition: end}):
            await self.readers.prepare(records)
            first, last = np.searchsorted(offsets, [records[0].offset, records[-1].offset + 1])
            by_offset, part = {each.offset: each for each in records}, rows[first:last]
            wanted = zip(offsets[first:last].tolist(), _ids(part), strict=True)
            events = [self._find(by_offset.get(offset), id_) for offset, id_ in wanted]
            if found := [event for event in events if event]:
                yield part.compress([event is not None for event in events]), found

    def _find(self, record: ConsumerRecord | None, id_: bytes) -> Impression | None:
        try:
            reading = record and record.value and self.readers[record.topic](record.value)
        except RejectedEvent:
            return None
        for event in reading if isinstance(reading, list) else [reading]:
            if isinstance(event, Impression) and hash_id(event.decision_id) == id_:
                return event
        return None


def _ids(rows: Rows) -> list[bytes]:
    ids: list[bytes] = recast(rows, np.dtype(ID)).view("V12").tolist()
    return ids
