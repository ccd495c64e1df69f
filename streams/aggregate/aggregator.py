"""The aggregator: owns some shards, and adds each one's blocks to its counts in Redis.

Redis holds the true offset. The group's committed offset only shows lag, and tells a rebuild
which blocks' dead letters have gone out.
"""

import asyncio
import contextlib
import functools
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import structlog
from aiokafka import TopicPartition

from selector.errors import AdpickError
from selector.kafka.admin import Cluster, open_cluster
from selector.kafka.clients import retry_forever
from selector.kafka.control import ControlLog
from selector.kafka.installation import provision
from selector.kafka.publisher import Publisher
from selector.kafka.topics import Topics
from selector.settings import Settings
from selector.store.connection import Wiped
from selector.store.shard import HeadMoved
from selector.store.store import Store
from streams.aggregate.shard import Shard
from streams.alerter import Alerter
from streams.group import STUCK_AFTER_S, Member, Rebalanced, join_group
from streams.health import AGGREGATOR, WorkerHealth

_FETCH = {"max_partition_fetch_bytes": 4 * 2**20, "fetch_max_wait_ms": 500}  # Four full blocks.
_BLOCKS_PER_ROUND = 200  # So that a backlog of small blocks is committed as it goes.
# Budgets for writes to Redis, which space large commits out.
_ROW_BYTES_PER_S, _KEYS_PER_S = 10_000_000, 15_000
_LONGEST_WAIT_S = 0.75  # Between commits, so that a click still counts within a second.
_REPORT_S = 5  # Between updates of the lag: more often than Prometheus usually scrapes.

log = structlog.get_logger()


@dataclass
class Aggregator:
    settings: Settings
    control: ControlLog
    store: Store
    publisher: Publisher
    alerter: Alerter
    health: WorkerHealth
    on_commit: Callable[[Iterable[int]], object] = lambda _: None  # Takes experiments' numbers.

    def __post_init__(self) -> None:
        # Kept through rebalances and Kafka outages. If one is stale, its next commit is refused.
        self._shards: dict[TopicPartition, Shard] = {}

    async def run(self) -> None:
        settings, topics = self.settings, Topics(self.settings)
        shards = (await provision(self.control, self.store)).shards
        if settings.shards not in (shards, Settings.model_fields["shards"].default):
            log.warning(
                f"--shards {settings.shards} (ADPICK_SHARDS) has no effect: this installation was "
                f"created with {shards} shards, and that is fixed. For more, use a new prefix."
            )
        async with (
            open_cluster(settings) as cluster,
            join_group(settings, topics.aggregator_group, [topics.blocks], **_FETCH) as member,
        ):
            if (await cluster.partition_counts([topics.blocks]))[topics.blocks] < shards:
                raise AdpickError(f"the topic {topics.blocks} needs {shards} partitions")
            while True:
                with contextlib.suppress(Rebalanced, HeadMoved):
                    owned = [each for each in await member.assignment() if each.partition < shards]
                    await self._take(owned, cluster, member)
                    await self._consume(cluster, member)

    async def _take(self, owned: list[TopicPartition], cluster: Cluster, member: Member) -> None:
        self._shards = {each: self._shards[each] for each in owned if each in self._shards}
        self.health.shards.set(len(owned))
        for partition in owned:
            if partition not in self._shards:
                load = functools.partial(self._load, partition, member)
                self._shards[partition] = await retry_forever("load", load)
        starts, ends = await cluster.starts(owned), await cluster.ends(owned)
        for partition, shard in self._shards.items():
            offset = shard.offset
            if not starts[partition] <= offset <= ends[partition]:
                await self.alerter.send(
                    "data_lost",
                    f"Shard {partition.partition} had counted up to block {offset}, but Kafka now "
                    f"holds blocks {starts[partition]} to {ends[partition]}. Counts may be short.",
                )
                offset = starts[partition]
            member.seek(partition, offset)

    async def _load(self, partition: TopicPartition, member: Member) -> Shard:
        member.check()
        store = self.store.shard(partition.partition)
        shard = Shard(store, self.control, self.publisher, self.alerter)
        try:
            await shard.load()
        except Wiped as error:
            await self.alerter.send("redis_wiped", str(error))
            raise
        log.info("took a shard", shard=partition.partition, offset=shard.head.offset)
        return shard

    async def _consume(self, cluster: Cluster, member: Member) -> None:
        commit_at = reported_at = moved_at = time.monotonic()
        while True:
            wait_s = commit_at - time.monotonic() if self._uncommitted() else 1
            fetched = await member.poll(max(wait_s, 0), _BLOCKS_PER_ROUND)
            for partition in fetched.keys() & self._shards.keys():
                await self._shards[partition].apply(fetched[partition])
            now = time.monotonic()
            if fetched or not self._shards:
                moved_at = now
                self.health.progress(AGGREGATOR)
            elif now - moved_at > STUCK_AFTER_S:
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

        A commit costs by the keys and rows that it writes, not by the events in them. Where many
        experiments make many of those, waiting lets more events share each.
        """
        cost_s = 0.0
        for partition in self._uncommitted():
            shard = self._shards.pop(partition)
            before = shard.head.accounting
            sizes = await shard.commit()
            cost_s += sum(sizes.values()) / _ROW_BYTES_PER_S + len(sizes) / _KEYS_PER_S
            self.on_commit(sizes.keys())
            self.health.count({name: n - before[name] for name, n in shard.head.accounting.items()})
            self._shards[partition] = shard  # Only now is it in step with Redis again.
        return time.monotonic() + min(cost_s, _LONGEST_WAIT_S)

    async def _report(self, cluster: Cluster, member: Member) -> None:
        offsets = {partition: shard.head.offset for partition, shard in self._shards.items()}
        ends = await cluster.ends(list(offsets))
        self.health.lag(AGGREGATOR, sum(max(ends[p] - offsets[p], 0) for p in offsets))
        if offsets:
            await member.commit(offsets)
