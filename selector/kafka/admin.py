"""Metadata and offset requests, on connections of their own, and reads outside any group.

A broker answers a connection's requests in order, so one sent through a consumer would
wait behind that consumer's long poll.
"""

import contextlib
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

import tenacity
from aiokafka import AIOKafkaConsumer, ConsumerRecord, OffsetAndMetadata, TopicPartition, errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from selector.errors import AdpickError, NotFound, Unavailable
from selector.kafka.clients import (
    MAX_POLL_RECORDS,
    REQUEST_TIMEOUT_S,
    client_options,
    kafka_errors,
    new_consumer,
    started,
)
from selector.kafka.diagnosis import diagnosing
from selector.kafka.lenient import read_leniently
from selector.kafka.topics import TopicPlan
from selector.settings import Settings

# A broker learns of a new topic a moment after the controller has created it, and a cluster on
# which no group has ever run makes its coordinator when first asked for one.
_until_ready = tenacity.retry(
    retry=tenacity.retry_if_exception_type((Unavailable, errors.GroupCoordinatorNotAvailableError)),
    wait=tenacity.wait_fixed(0.1),
    stop=tenacity.stop_after_delay(REQUEST_TIMEOUT_S),
    reraise=True,
)


@dataclass(frozen=True)
class Cluster:
    admin: AIOKafkaAdminClient
    offsets: AIOKafkaConsumer

    async def create(self, plans: Sequence[TopicPlan]) -> None:
        """Creates the topics that are missing, with the broker's default replication."""
        existing = set(await self.admin.list_topics())
        missing = [
            NewTopic(plan.name, plan.partitions, -1, {}, plan.config)
            for plan in plans
            if plan.name not in existing
        ]
        if missing:
            await self._create(missing)
        await _until_ready(self.partition_counts)([plan.name for plan in plans])

    async def _create(self, missing: list[NewTopic]) -> None:
        cluster = await self.admin.describe_cluster()
        if cluster["controller_id"] not in [broker["node_id"] for broker in cluster["brokers"]]:
            if await self.configs([topic.name for topic in missing]) is None:
                return  # A broker with no admin API creates a topic on first use.
            raise Unavailable("Kafka has no controller to create topics")
        reply = await self.admin.create_topics(missing)
        for name, code, message in reply.topic_errors:
            if code not in (0, errors.TopicAlreadyExistsError.errno):
                cause = message or errors.for_code(code).__name__
                raise AdpickError(
                    f"cannot create the topic {name} ({cause}). `adpick topics` prints them all."
                )

    async def configs(self, topics: Sequence[str]) -> dict[str, dict[str, str]] | None:
        """Each topic's settings, or None if the broker has no admin API."""
        resources = [ConfigResource(ConfigResourceType.TOPIC, name) for name in topics]
        try:
            replies = await self.admin.describe_configs(resources)
        except errors.IncompatibleBrokerVersion:
            return None
        return {
            name: {key: value for key, value, *_ in entries}
            for reply in replies
            for _, _, _, name, entries in reply.resources
        }

    async def partition_counts(self, topics: Sequence[str]) -> dict[str, int]:
        described = await self.admin.describe_topics(list(topics))
        for topic in described:
            if topic["error_code"]:
                cause = errors.for_code(topic["error_code"]).__name__
                raise Unavailable(f"the topic {topic['topic']} is not available: {cause}")
        return {topic["topic"]: len(topic["partitions"]) for topic in described}

    async def partitions(self, topics: Sequence[str]) -> list[TopicPartition]:
        """Unlike `partition_counts`, it cannot make a broker create a missing topic."""
        if missing := set(topics) - set(await self.admin.list_topics()):
            raise NotFound(f"there is no topic {min(missing)}")
        counts = await self.partition_counts(topics)
        return [TopicPartition(topic, n) for topic, count in counts.items() for n in range(count)]

    async def starts(self, partitions: Sequence[TopicPartition]) -> dict[TopicPartition, int]:
        return dict(await self.offsets.beginning_offsets(partitions)) if partitions else {}

    async def ends(self, partitions: Sequence[TopicPartition]) -> dict[TopicPartition, int]:
        return dict(await self.offsets.end_offsets(partitions)) if partitions else {}

    @_until_ready
    async def committed(
        self, group: str, partitions: Sequence[TopicPartition]
    ) -> dict[TopicPartition, OffsetAndMetadata]:
        """The offset is -1 where the group has committed none."""
        found = await self.admin.list_consumer_group_offsets(group, partitions=list(partitions))
        if not found.keys() >= set(partitions):  # aiokafka hides an error for the whole group.
            raise errors.GroupCoordinatorNotAvailableError(f"no offsets came for {group}")
        return dict(found)

    async def offset_at(self, partition: TopicPartition, time_ms: int) -> int:
        """The offset of the first record stamped at or after the time."""
        end = (await self.ends([partition]))[partition]
        found = (await self.offsets.offsets_for_times({partition: time_ms}))[partition]
        return int(found.offset) if found else end


@contextlib.asynccontextmanager
async def open_cluster(
    settings: Settings, isolation_level: str = "read_uncommitted"
) -> AsyncIterator[Cluster]:
    """By default a partition's end lies after any transaction that is still open."""
    async with (
        diagnosing(settings),
        started(AIOKafkaAdminClient(**client_options(settings))) as admin,
        started(new_consumer(settings, isolation_level=isolation_level)) as offsets,
    ):
        yield Cluster(admin, offsets)


async def read_topics(
    settings: Settings, topics: Sequence[str], last: int | None = None, follow: bool = False
) -> AsyncIterator[list[ConsumerRecord]]:
    """What the topics hold now, or the `last` records of each partition. It writes nothing."""
    async with kafka_errors(settings, None), open_cluster(settings, "read_committed") as cluster:
        partitions = await cluster.partitions(topics)
        starts, ends = await cluster.starts(partitions), await cluster.ends(partitions)
        if last is not None:
            starts = {each: max(starts[each], ends[each] - last) for each in partitions}
        async for records in read_range(settings, starts, None if follow else ends):
            yield records


async def read_range(
    settings: Settings, starts: dict[TopicPartition, int], ends: dict[TopicPartition, int] | None
) -> AsyncIterator[list[ConsumerRecord]]:
    """Batches of one partition each, up to `ends`, or for ever."""
    unread = {each for each in starts if ends is None or starts[each] < ends[each]}
    async with started(new_consumer(settings, fetch_max_wait_ms=200)) as consumer:
        consumer.assign(list(starts))
        for partition, offset in starts.items():
            consumer.seek(partition, offset)
        places = dict(starts)
        while unread:
            try:
                fetched = await consumer.getmany(timeout_ms=200)
            except UnicodeDecodeError:
                fetched = await read_leniently(settings, places, MAX_POLL_RECORDS, consumer.seek)
            for partition, records in fetched.items():
                places[partition] = records[-1].offset + 1
                if wanted := [r for r in records if ends is None or r.offset < ends[partition]]:
                    yield wanted
            if ends is not None:
                unread = {each for each in unread if await consumer.position(each) < ends[each]}
