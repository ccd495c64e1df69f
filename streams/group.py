"""A member of a consumer group that returns no record until its owner has chosen the offsets."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition
from aiokafka.errors import CommitFailedError, IllegalStateError, NoOffsetForPartitionError

from selector.kafka.admin import open_cluster
from selector.kafka.clients import new_consumer, started
from selector.kafka.lenient import Fetched
from selector.settings import Settings

SESSION_TIMEOUT_S = 10  # How soon a dead worker is replaced. Brokers allow no less than 6.
_JOIN_TIMEOUT_S = 60  # Twice the request timeout below, so that one join can fail.
STUCK_AFTER_S = 60  # A consumer that gets nothing this long, though records exist, is replaced.

# By group, the id that this process last had. A fault may have kept it from leaving.
_former_ids: dict[str, str] = {}


class Rebalanced(Exception):
    """The assignment changed. Ask for the new one, and seek in each partition."""


class Member(ConsumerRebalanceListener):  # type: ignore[misc]
    """aiokafka hands out records while a rebalance hook runs, so our hooks only take note."""

    def __init__(self, consumer: AIOKafkaConsumer) -> None:
        self.consumer = consumer
        self._assigned: list[TopicPartition] | None = None
        self._accepted: list[TopicPartition] | None = None

    def on_partitions_revoked(self, revoked: object) -> None:
        self._assigned = None

    def on_partitions_assigned(self, assigned: Sequence[TopicPartition]) -> None:
        self._assigned = sorted(assigned)

    async def assignment(self) -> list[TopicPartition]:
        while self._assigned is None:
            await self._fetch(0.05, None)  # Whatever comes is read again after the seek.
        self._accepted = self._assigned
        return self._assigned

    def check(self) -> None:
        if self._assigned is not self._accepted:
            raise Rebalanced

    def seek(self, partition: TopicPartition, offset: int) -> None:
        self.check()
        self.consumer.seek(partition, offset)

    async def position(self, partition: TopicPartition) -> int:
        self.check()
        return int(await self.consumer.position(partition))

    async def poll(self, timeout_s: float, most: int | None = None) -> Fetched:
        self.check()
        records = await self._fetch(timeout_s, most)
        self.check()
        return records

    async def commit(self, offsets: Mapping[TopicPartition, Any]) -> None:
        self.check()
        try:
            async with asyncio.timeout(_JOIN_TIMEOUT_S):  # It waits out a failover.
                await self.consumer.commit(offsets)
        except CommitFailedError, IllegalStateError:
            raise Rebalanced from None

    async def _fetch(self, timeout_s: float, most: int | None) -> Fetched:
        try:
            async with asyncio.timeout(_JOIN_TIMEOUT_S):  # It waits out any rebalance.
                fetching = self.consumer.getmany(timeout_ms=timeout_s * 1000, max_records=most)
                return dict(await fetching)
        except NoOffsetForPartitionError:
            return {}  # The seek has not been made yet.


@contextlib.asynccontextmanager
async def join_group(
    settings: Settings, group: str, topics: Sequence[str], **options: Any
) -> AsyncIterator[Member]:
    async with open_cluster(settings) as cluster:
        await cluster.partition_counts(topics)  # Names a missing topic, as a consumer does not.
        if member_id := _former_ids.get(group):
            await cluster.evict(group, member_id)
    consumer = new_consumer(
        settings,
        group_id=group,
        session_timeout_ms=SESSION_TIMEOUT_S * 1000,
        heartbeat_interval_ms=1000,
        # A join is answered only when the rebalance ends, which can take a session timeout.
        request_timeout_ms=3 * SESSION_TIMEOUT_S * 1000,
        metadata_max_age_ms=5000,  # How soon an added partition is assigned.
        **options,
    )
    member = Member(consumer)
    consumer.subscribe(list(topics), listener=member)
    async with started(consumer, _JOIN_TIMEOUT_S):
        try:
            yield member
        finally:
            _former_ids[group] = consumer._coordinator.member_id
