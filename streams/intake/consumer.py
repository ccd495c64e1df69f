"""Intake: reads the input topics and sends their records on to the shards. It keeps no state.

Blocks are written before offsets are committed, so a crash repeats rows and never loses any.
"""

import asyncio
import contextlib
import itertools
import time
from dataclasses import dataclass
from datetime import datetime

from aiokafka import TopicPartition

from selector.errors import Unavailable
from selector.kafka.admin import open_cluster
from selector.kafka.clients import MAX_POLL_RECORDS
from selector.kafka.control import ControlLog
from selector.kafka.lenient import Fetched, read_leniently
from selector.kafka.readers import Readers
from selector.kafka.topics import Topics
from selector.settings import Settings
from selector.store.connection import Wiped
from selector.store.store import Store
from streams.alerter import Alerter
from streams.group import STUCK_AFTER_S, Rebalanced, join_group
from streams.health import INTAKE, WorkerHealth
from streams.intake.bare_records import hand_out_bare_records
from streams.intake.dispatch import Batch, Dispatcher, new_block
from streams.intake.inputs import EPOCH_NOTE, InputPartition, partitions_read

HEARTBEAT_S = 1  # How often idle partitions advance the watermark: the width of the finest period.
_RECORDS_PER_SHARD = 12_000  # A block of plain impressions then fits in one Kafka record.
_BACKLOG_RECORDS = 3000  # In one fetch of 50 ms that is 60,000 a second, or else a backlog.
# A partition is paused once it leads the slowest by both: at least this time, and these records.
_LEAST_LOOKAHEAD_S = 30  # Many heartbeats, so that a short grace does not pause steady traffic.
_RECORDS_AHEAD = 50_000  # About 2 MB of join state.


def _fetch_options(shards: int) -> dict[str, int]:
    """Each shard's block has a fixed cost, so the broker lets traffic gather to share them."""
    return {"fetch_max_wait_ms": min(max(50, 2 * shards), 500), "fetch_min_bytes": shards * 2**17}


@dataclass
class Intake:
    settings: Settings
    control: ControlLog
    store: Store
    dispatcher: Dispatcher
    alerter: Alerter
    health: WorkerHealth

    def __post_init__(self) -> None:
        self._topics, self._readers = Topics(self.settings), Readers(self.settings)
        self._last_fetch_records = 0

    def is_backlogged(self) -> bool:
        return self._last_fetch_records > _BACKLOG_RECORDS

    async def run(self) -> None:
        shards = (await self.control.installation()).shards
        group, topics = self._topics.intake_group, self._topics.inputs
        async with (
            open_cluster(self.settings) as self._cluster,
            join_group(self.settings, group, topics, **_fetch_options(shards)) as self._member,
        ):
            hand_out_bare_records(self._member.consumer)
            while True:
                with contextlib.suppress(Rebalanced):
                    await self._take(await self._member.assignment())
                    await self._consume(min(shards * _RECORDS_PER_SHARD, MAX_POLL_RECORDS))

    async def _take(self, owned: list[TopicPartition]) -> None:
        self._inputs = await self._resume(owned) if owned else {}
        self._committed: dict[TopicPartition, object] = {}
        self._listed_at_ms, self._moved_at = 0, time.monotonic()
        for partition, each in self._inputs.items():
            self._member.seek(partition, each.end)
        await self._commit()  # An epoch is fixed before any block names it.

    async def _resume(self, owned: list[TopicPartition]) -> dict[TopicPartition, InputPartition]:
        """Where our own last commit left each partition, if it still can.

        Otherwise the partition is new, or its topic was recreated, or someone moved the group. A
        new epoch then tells the shards not to skip by offset; they still drop copies by id.
        """
        commits = await self._cluster.committed(self._topics.intake_group, owned)
        starts, ends = await self._cluster.starts(owned), await self._cluster.ends(owned)
        inputs = {}
        for partition in owned:
            offset, note = commits[partition]
            ours = (note or "").startswith(EPOCH_NOTE) and offset <= ends[partition]
            epoch = int(note.removeprefix(EPOCH_NOTE)) if ours else time.time_ns() // 1000
            if offset < 0:
                await self._check_unread(partition)
                offset = await self._first_offset(partition, starts[partition])
            elif not starts[partition] <= offset <= ends[partition]:
                await self.alerter.send(
                    "data_lost",
                    f"{partition.topic} partition {partition.partition} now holds offsets "
                    f"{starts[partition]} to {ends[partition]}, but was read up to {offset}. Kafka "
                    "dropped events that may not have been counted.",
                )
                offset = starts[partition]
            inputs[partition] = InputPartition(partition, epoch, offset)
        return inputs

    async def _check_unread(self, partition: TopicPartition) -> None:
        """Kafka deletes a topic's committed offsets with it, but the shards remember reading it."""
        try:
            _, watermarks, _ = await self.store.shard(0).progress(rebuilding=True)
        except Wiped:
            return
        if partition in partitions_read(watermarks):
            await self.alerter.send(
                "data_lost",
                f"{partition.topic} was deleted and created again, or the offsets of the group "
                f"{self._topics.intake_group} were. Events that had not been read may be lost.",
            )

    async def _first_offset(self, partition: TopicPartition, earliest: int) -> int:
        start, topics = self.settings.start_from, self._topics
        if start == "earliest" or partition.topic not in topics.named.values():
            return earliest
        if isinstance(start, datetime):
            return await self._cluster.offset_at(partition, round(start.timestamp() * 1000))
        # "Latest" is fixed at the first start, so that a partition added later is read whole.
        mark = f"started:{partition.topic}"
        await self.control.catch_up()
        if mark not in self.control.marks:
            await self.control.mark(mark, round(time.time() * 1000))
        return await self._cluster.offset_at(partition, self.control.marks[mark])

    async def _consume(self, most: int) -> None:
        while True:
            await self._heartbeat()
            until = time.monotonic() + HEARTBEAT_S
            while (left := until - time.monotonic()) > 0:
                await self._round(await self._fetch(left, most))

    async def _fetch(self, timeout_s: float, most: int) -> Fetched:
        try:
            return await self._member.poll(timeout_s, most)
        except UnicodeDecodeError:
            starts = {partition: each.end for partition, each in self._inputs.items()}
            return await read_leniently(self.settings, starts, most, self._member.seek)

    async def _round(self, fetched: Fetched) -> None:
        self._last_fetch_records = sum(map(len, fetched.values()))
        if not fetched:
            return
        await self._readers.prepare(itertools.chain(*fetched.values()))
        batches = []
        for partition, records in fetched.items():
            each = self._inputs[partition]
            each.advance(records[-1].offset + 1, records, self._listed_at_ms)
            each.read_while_ahead += len(records)
            batches.append(Batch(each.source(), self._readers[partition.topic], records))
        await self.dispatcher.send(new_block(self.settings), batches)
        self._moved_at = time.monotonic()
        self.health.progress(INTAKE)

    async def _heartbeat(self) -> None:
        """Tells every shard how far each partition has been read, idle ones included."""
        now_ms = round(time.time() * 1000)
        counts = await self._cluster.partition_counts(self._topics.inputs)
        ends = await self._cluster.ends(list(self._inputs))
        self._listed_at_ms = now_ms
        batches = []
        for partition, each in self._inputs.items():
            # The position passes aborted transactions and their markers, which are not records.
            position = await self._member.position(partition)
            each.advance(position, (), now_ms)
            each.goal = each.goal or (ends[partition], now_ms)
            each.advance(position, (), now_ms)
            batches.append(Batch(each.source(), self._readers[partition.topic], ()))
        template = new_block(self.settings, partitions=counts, sent_ms=now_ms)
        await self.dispatcher.send(template, batches)
        await self._commit()
        await self._align_watermarks()
        self._check_progress({p: max(ends[p] - each.end, 0) for p, each in self._inputs.items()})

    async def _commit(self) -> None:
        offsets = {partition: each.committable() for partition, each in self._inputs.items()}
        if offsets != self._committed:
            if self._committed:  # A commit would hide that a topic was recreated a moment ago.
                found = await self._cluster.committed(self._topics.intake_group, list(offsets))
                if any(each.offset < 0 for each in found.values()):
                    raise Unavailable("the committed offsets of an input topic are gone")
            await self._member.commit(offsets)
            self._committed = dict(offsets)

    async def _align_watermarks(self) -> None:
        """Pauses partitions far ahead of the slowest: their join state could not be freed."""
        if not any(each.read_while_ahead > _RECORDS_AHEAD for each in self._inputs.values()):
            return
        try:
            async with asyncio.timeout(HEARTBEAT_S):
                slowest = (await self.store.progress()).watermark
        except Unavailable, TimeoutError:
            return  # Nothing is being aggregated, and the blocks wait in Kafka.
        limit_ms = (slowest + max(self.settings.grace_s, _LEAST_LOOKAHEAD_S)) * 1000
        self._member.check()
        for partition, each in self._inputs.items():
            if each.watermark_ms <= limit_ms:
                each.read_while_ahead = 0
                self._member.consumer.resume(partition)
            elif each.read_while_ahead > _RECORDS_AHEAD:
                self._member.consumer.pause(partition)

    def _check_progress(self, lags: dict[TopicPartition, int]) -> None:
        health, paused = self.health, self._member.consumer.paused()
        health.lag(INTAKE, sum(lags.values()))
        if not any(lag for partition, lag in lags.items() if partition not in paused):
            self._moved_at = time.monotonic()
            health.progress(INTAKE)
        elif time.monotonic() - self._moved_at > STUCK_AFTER_S:
            raise TimeoutError("there are records to read, but none comes")
