"""Intake: reads the input topics and sends their records on to the shards. It keeps no state.

Blocks are written before offsets are committed, so a crash repeats rows and never loses any.
"""

import asyncio
import contextlib
import time
from collections.abc import Mapping, Sequence

from aiokafka import TopicPartition

from selector.errors import Unavailable
from selector.events.mapping import readers
from selector.kafka.admin import Cluster, open_cluster
from selector.kafka.lenient import read_leniently
from streams.group import Member, Rebalanced, join_group
from streams.intake.dispatch import Batch, dispatch, new_block
from streams.intake.encoder import Record
from streams.intake.inputs import Input, resume
from streams.wiring import Wiring

HEARTBEAT_S = 1
_RECORDS_PER_SHARD = 12_000  # A block of plain impressions then fits in one Kafka record.
_BACKLOG_RECORDS = 3000
_MOST_RECORDS = 60_000
_LEAST_LOOKAHEAD_S = 30
_RECORDS_AHEAD = 50_000
_STUCK_AFTER_S = 60


async def run_intake(wiring: Wiring) -> None:
    settings, topics = wiring.settings, wiring.topics
    shards = (await wiring.control.installation()).shards
    async with (
        open_cluster(settings) as cluster,
        join_group(settings, topics.intake_group, topics.inputs, **_gathering(shards)) as member,
    ):
        while True:
            with contextlib.suppress(Rebalanced):
                inputs = await resume(wiring, cluster, await member.assignment())
                await Intake(wiring, cluster, member, inputs).run(shards)


def _gathering(shards: int) -> dict[str, int]:
    """Each shard's block has a fixed cost, so the broker lets traffic gather to share them."""
    return {"fetch_max_wait_ms": min(max(50, 2 * shards), 500), "fetch_min_bytes": shards * 2**17}


class Intake:
    """Intake under one assignment."""

    def __init__(
        self, wiring: Wiring, cluster: Cluster, member: Member, inputs: dict[TopicPartition, Input]
    ) -> None:
        self._wiring = wiring
        self._cluster = cluster
        self._member = member
        self._inputs = inputs
        self._readers = readers(wiring.settings)
        self._committed: dict[TopicPartition, object] = {}
        self._listed_at_ms = 0
        self._moved_at = time.monotonic()

    async def run(self, shards: int) -> None:
        for partition, each in self._inputs.items():
            self._member.seek(partition, each.end)
        await self._commit()  # An epoch is fixed before any block names it.
        most = min(shards * _RECORDS_PER_SHARD, _MOST_RECORDS)
        while True:
            await self._heartbeat()
            until = time.monotonic() + HEARTBEAT_S
            while (left := until - time.monotonic()) > 0:
                await self._round(await self._fetch(left, most))

    async def _fetch(
        self, timeout_s: float, most: int
    ) -> Mapping[TopicPartition, Sequence[Record]]:
        try:
            return await self._member.poll(timeout_s, most)
        except UnicodeDecodeError:
            starts = {partition: each.end for partition, each in self._inputs.items()}
            return await read_leniently(self._wiring.settings, starts, most, self._member.seek)

    async def _round(self, fetched: Mapping[TopicPartition, Sequence[Record]]) -> None:
        self._wiring.backlogged = sum(map(len, fetched.values())) > _BACKLOG_RECORDS
        if not fetched:
            return
        batches = []
        for partition, records in fetched.items():
            each = self._inputs[partition]
            each.advance(records[-1].offset + 1, records, self._listed_at_ms)
            each.read_while_ahead += len(records)
            batches.append(Batch(each.source(), self._readers[partition.topic], records))
        await dispatch(self._wiring, new_block(self._wiring), batches)
        self._moved_at = time.monotonic()
        self._wiring.health.progress("intake")

    async def _heartbeat(self) -> None:
        """Tells every shard how far each partition has been read, idle ones included."""
        wiring, now_ms = self._wiring, round(time.time() * 1000)
        counts = await self._cluster.partition_counts(wiring.topics.inputs)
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
        await dispatch(wiring, new_block(wiring, partitions=counts, sent_ms=now_ms), batches)
        await self._commit()
        await self._hold_back()
        self._check_progress({p: max(ends[p] - each.end, 0) for p, each in self._inputs.items()})

    async def _commit(self) -> None:
        offsets = {partition: each.committable() for partition, each in self._inputs.items()}
        if offsets != self._committed:
            await self._member.commit(offsets)
            self._committed = dict(offsets)

    async def _hold_back(self) -> None:
        """Pauses partitions far ahead of the slowest: their join state could not be freed."""
        if not any(each.read_while_ahead > _RECORDS_AHEAD for each in self._inputs.values()):
            return
        try:
            async with asyncio.timeout(HEARTBEAT_S):
                slowest = (await self._wiring.store.progress()).watermark
        except (Unavailable, TimeoutError):
            return  # Nothing is being folded, and the blocks wait in Kafka.
        limit_ms = (slowest + max(self._wiring.settings.grace_s, _LEAST_LOOKAHEAD_S)) * 1000
        self._member.check()
        for partition, each in self._inputs.items():
            if each.watermark_ms <= limit_ms:
                each.read_while_ahead = 0
                self._member.consumer.resume(partition)
            elif each.read_while_ahead > _RECORDS_AHEAD:
                self._member.consumer.pause(partition)

    def _check_progress(self, lags: dict[TopicPartition, int]) -> None:
        health, paused = self._wiring.health, self._member.consumer.paused()
        health.lag("intake", sum(lags.values()))
        if not any(lag for partition, lag in lags.items() if partition not in paused):
            self._moved_at = time.monotonic()
            health.progress("intake")
        elif time.monotonic() - self._moved_at > _STUCK_AFTER_S:
            raise TimeoutError("there are records to read, but none comes")
