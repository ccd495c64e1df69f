"""Fold: owns some shards, and folds each one's blocks into Redis.

Redis holds the true offset. The group's committed offset only shows lag, and tells a rebuild
which blocks' dead letters have gone out.
"""

import asyncio
import contextlib
import functools
import time

import structlog
from aiokafka import TopicPartition

from selector.errors import AdpickError
from selector.kafka.admin import Cluster, open_cluster
from selector.kafka.clients import persist
from selector.kafka.installation import provision
from selector.store.connection import Wiped
from selector.store.shard import HeadMoved
from streams.aggregate.shard import Shard
from streams.group import Member, Rebalanced, join_group
from streams.wiring import Wiring

_FETCH = {"max_partition_fetch_bytes": 4 * 2**20, "fetch_max_wait_ms": 500}
_ROW_BYTES_PER_S = 10_000_000
_LONGEST_WAIT_S = 0.75
_REPORT_S = 5
_STUCK_AFTER_S = 60

log = structlog.get_logger()


class Fold:
    def __init__(self, wiring: Wiring) -> None:
        self._wiring = wiring
        # Kept through rebalances and Kafka outages. If one is stale, its next commit is refused.
        self._shards: dict[TopicPartition, Shard] = {}

    async def run(self) -> None:
        wiring = self._wiring
        settings, topics = wiring.settings, wiring.topics
        shards = (await provision(wiring.control, wiring.store)).shards
        async with (
            open_cluster(settings) as cluster,
            join_group(settings, topics.fold_group, [topics.blocks], **_FETCH) as member,
        ):
            if (await cluster.partition_counts([topics.blocks]))[topics.blocks] < shards:
                raise AdpickError(f"the topic {topics.blocks} needs {shards} partitions")
            while True:
                with contextlib.suppress(Rebalanced, HeadMoved):
                    owned = [each for each in await member.assignment() if each.partition < shards]
                    await self._take(owned, cluster, member)
                    await self._fold(cluster, member)

    async def _take(self, owned: list[TopicPartition], cluster: Cluster, member: Member) -> None:
        self._shards = {each: self._shards[each] for each in owned if each in self._shards}
        self._wiring.owned = {each.partition for each in owned}
        self._wiring.health.shards.set(len(owned))
        for partition in owned:
            if partition not in self._shards:
                self._shards[partition] = await persist(
                    "load", functools.partial(self._load, partition, member)
                )
        starts, ends = await cluster.starts(owned), await cluster.ends(owned)
        for partition, shard in self._shards.items():
            offset = shard.offset
            if not starts[partition] <= offset <= ends[partition]:
                await self._wiring.alarms.sound(
                    "data_lost",
                    f"Shard {partition.partition} had counted up to block {offset}, but Kafka now "
                    f"holds blocks {starts[partition]} to {ends[partition]}. Counts may be short.",
                )
                offset = starts[partition]
            member.seek(partition, offset)

    async def _load(self, partition: TopicPartition, member: Member) -> Shard:
        member.check()
        try:
            shard = await Shard.load(self._wiring, partition.partition)
        except Wiped as error:
            await self._wiring.alarms.sound("redis_wiped", str(error))
            raise
        log.info("took a shard", shard=partition.partition, offset=shard.head.offset)
        return shard

    async def _fold(self, cluster: Cluster, member: Member) -> None:
        commit_at = reported_at = moved_at = time.monotonic()
        while True:
            wait_s = commit_at - time.monotonic() if self._uncommitted() else 1
            fetched = await member.poll(max(wait_s, 0))
            for partition in fetched.keys() & self._shards.keys():
                await self._shards[partition].apply(fetched[partition])
            now = time.monotonic()
            if fetched or not self._shards:
                moved_at = now
                self._wiring.health.progress("fold")
            elif now - moved_at > _STUCK_AFTER_S:
                raise TimeoutError("no block has come, not even a heartbeat")
            if now >= commit_at:
                commit_at = await self._commit()
            if now - reported_at > _REPORT_S:
                await self._report(cluster, member)
                reported_at = now
            await asyncio.sleep(0)

    def _uncommitted(self) -> list[TopicPartition]:
        return [each for each, shard in self._shards.items() if shard.offset != shard.head.offset]

    async def _commit(self) -> float:
        """Returns when to commit next.

        A commit costs by the rows that it adds, not by the events in them. Where many experiments
        make many rows, waiting lets more events share each row.
        """
        written = 0
        for partition in self._uncommitted():
            shard = self._shards.pop(partition)
            written += await shard.commit()
            self._shards[partition] = shard  # Only now is it in step with Redis again.
        if written:
            self._wiring.counts_moved.set()
        return time.monotonic() + min(written / _ROW_BYTES_PER_S, _LONGEST_WAIT_S)

    async def _report(self, cluster: Cluster, member: Member) -> None:
        offsets = {partition: shard.head.offset for partition, shard in self._shards.items()}
        ends = await cluster.ends(list(offsets))
        self._wiring.health.lag("fold", sum(max(ends[p] - offsets[p], 0) for p in offsets))
        if offsets:
            await member.commit(offsets)
