"""Metadata and offset requests, on connections of their own, and reads outside any group.

A broker answers a connection's requests in order, so one sent through a consumer would
wait behind that consumer's long poll.
"""

import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from dataclasses import dataclass
from typing import Any

import structlog
import tenacity
from aiokafka import AIOKafkaConsumer, ConsumerRecord, OffsetAndMetadata, TopicPartition, errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.protocol.group import LeaveGroupRequest
from aiokafka.protocol.metadata import MetadataRequest

from selector.errors import AdpickError, NotFound, Unavailable
from selector.kafka.clients import (
    MAX_POLL_RECORDS,
    REQUEST_TIMEOUT_S,
    client_options,
    kafka_errors,
    new_consumer,
    started,
)
from selector.kafka.failover import harden
from selector.kafka.lenient import read_leniently
from selector.kafka.retention import alter_command, shortfalls
from selector.kafka.topics import TopicPlan
from selector.settings import Settings

# A broker learns of a new topic a moment after the controller has created it, and a cluster on
# which no group has ever run makes its coordinator when first asked for one.
_until_ready = tenacity.retry(
    retry=tenacity.retry_if_exception_type(
        (Unavailable, errors.GroupCoordinatorNotAvailableError, errors.KafkaConnectionError)
    ),
    wait=tenacity.wait_fixed(0.1),
    stop=tenacity.stop_after_delay(REQUEST_TIMEOUT_S),
    reraise=True,
)


_TOPIC_OVERRIDE = 1  # The source of a setting that was made on the topic itself.

log = structlog.get_logger()


class _Admin(AIOKafkaAdminClient):  # type: ignore[misc]
    def __init__(self, settings: Settings) -> None:
        super().__init__(**client_options(settings))
        self.client = self._client
        harden(self.client)

    async def _send_request(self, request: Any, node_id: int | None = None) -> Any:
        if node_id is None:
            return await self.client.lookup(request)
        return await self.client.send(node_id, request)

    async def _get_cluster_metadata(self, topics: list[str] | None = None) -> Any:
        return await self.client.metadata(topics)


@dataclass(frozen=True)
class Cluster:
    admin: _Admin
    offsets: AIOKafkaConsumer
    settings: Settings

    async def create(self, plans: Sequence[TopicPlan], validate_only: bool = False) -> None:
        """Creates our missing topics, with the broker's default replication, and never a user's.

        One that must be kept for ever, and is not, is corrected or refused.
        """
        plans = [plan for plan in plans if plan.name not in self.settings.named_topics()]
        existing = set(await self.admin.list_topics())
        missing = [
            NewTopic(plan.name, plan.partitions, -1, {}, plan.config)
            for plan in plans
            if plan.name not in existing
        ]
        if missing:
            await self._create(missing, validate_only)
        if validate_only:
            return
        await _until_ready(self.partition_counts)([plan.name for plan in plans])
        for plan in plans:
            if plan.config.get("retention.ms") == "-1":
                await self._correct(plan)

    async def _create(self, missing: list[NewTopic], validate_only: bool) -> None:
        cluster, names = await self.admin.describe_cluster(), [topic.name for topic in missing]
        if cluster["controller_id"] not in [broker["node_id"] for broker in cluster["brokers"]]:
            if await self.configs(names) is not None:
                raise Unavailable("Kafka has no controller to create topics")
            # A broker with no admin API can only create a topic with its defaults.
            await self.admin.client.lookup(
                MetadataRequest(names, allow_auto_topic_creation=not validate_only)
            )
            return
        reply = await self.admin.create_topics(missing, validate_only=validate_only)
        for name, code, message in reply.topic_errors:
            if code not in (0, errors.TopicAlreadyExistsError.errno):
                raise _refusal(code)(
                    f"cannot create the topic {name} ({message or errors.for_code(code).__name__})."
                    " `adpick topics` prints them all."
                )

    async def _correct(self, plan: TopicPlan) -> None:
        entries = (await self._config_entries([plan.name]) or {}).get(plan.name, [])
        if not (short := shortfalls(_values(entries), plan.config)):
            return
        # The request replaces all of the topic's own settings, so it repeats the others.
        own = _values([entry for entry in entries if entry[3] == _TOPIC_OVERRIDE])
        resource = ConfigResource(ConfigResourceType.TOPIC, plan.name, own | short)
        [reply] = await self.admin.alter_configs([resource])
        [(code, message, *_)] = reply.resources
        if code:
            raise _refusal(code)(
                f"the topic {plan.name} must be kept for ever, and its settings cannot be changed "
                f"({message or errors.for_code(code).__name__}). Run: "
                + alter_command(plan.name, short)
            )
        log.warning("corrected a topic that must be kept for ever", topic=plan.name, config=short)

    async def configs(self, topics: Sequence[str]) -> dict[str, dict[str, str]] | None:
        """Each topic's settings, or None if the broker has no admin API."""
        found = await self._config_entries(topics)
        return None if found is None else {name: _values(each) for name, each in found.items()}

    async def _config_entries(self, topics: Sequence[str]) -> dict[str, list[Any]] | None:
        resources = [ConfigResource(ConfigResourceType.TOPIC, name) for name in topics]
        try:
            replies = await self.admin.describe_configs(resources)
        except errors.IncompatibleBrokerVersion:
            return None
        return {name: entries for reply in replies for *_, name, entries in reply.resources}

    @_until_ready
    async def coordinator(self, group: str) -> int:
        return int(await self.admin.find_coordinator(group))

    async def evict(self, group: str, member_id: str) -> None:
        """Takes a member out of its group, which would otherwise wait out its session."""
        coordinator = await self.coordinator(group)
        reply = await self.admin.client.send(coordinator, LeaveGroupRequest(group, member_id))
        if (error := errors.for_code(reply.error_code)).retriable:
            raise error(f"cannot leave {group}")

    async def partition_counts(self, topics: Sequence[str]) -> dict[str, int]:
        described = await self.admin.describe_topics(list(topics))
        for topic in described:
            if topic["error_code"]:
                cause = errors.for_code(topic["error_code"]).__name__
                raise Unavailable(f"the topic {topic['topic']} is not available: {cause}")
        return {topic["topic"]: len(topic["partitions"]) for topic in described}

    async def partitions(self, topics: Sequence[str]) -> list[TopicPartition]:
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


def _values(entries: Sequence[Any]) -> dict[str, str]:
    return {key: value for key, value, *_ in entries if value is not None}


def _refusal(code: int) -> type[AdpickError]:
    """Too few brokers for the replication, like a timeout, passes when a broker comes back."""
    passing = errors.for_code(code).retriable or code == errors.InvalidReplicationFactorError.errno
    return Unavailable if passing else AdpickError


@contextlib.asynccontextmanager
async def open_cluster(
    settings: Settings, isolation_level: str = "read_uncommitted"
) -> AsyncIterator[Cluster]:
    """By default a partition's end lies after any transaction that is still open."""
    async with (
        started(_Admin(settings)) as admin,
        started(new_consumer(settings, isolation_level=isolation_level)) as offsets,
    ):
        yield Cluster(admin, offsets, settings)


async def read_topics(
    settings: Settings, topics: Sequence[str], last: int | None = None, follow: bool = False
) -> AsyncGenerator[list[ConsumerRecord]]:
    """What the topics hold now, or the `last` records of each partition. It writes nothing."""
    async with kafka_errors(settings, None), open_cluster(settings, "read_committed") as cluster:
        partitions = await cluster.partitions(topics)
        starts, ends = await cluster.starts(partitions), await cluster.ends(partitions)
        if last is not None:
            starts = {each: max(starts[each], ends[each] - last) for each in partitions}
        batches = read_range(settings, starts, None if follow else ends)
        async with contextlib.aclosing(batches):
            async for records in batches:
                yield records


async def read_range(
    settings: Settings, starts: dict[TopicPartition, int], ends: dict[TopicPartition, int] | None
) -> AsyncGenerator[list[ConsumerRecord]]:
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
