"""Whether Kafka and Redis hold one installation, from which a worker could go on counting."""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass

from selector.errors import NotFound
from selector.kafka.admin import open_cluster, read_topics
from selector.kafka.clients import REQUEST_TIMEOUT_S, kafka_errors
from selector.kafka.control_records import Installation, Mark, Record, decode
from selector.kafka.installation import PROVISIONED, check_owner
from selector.kafka.topics import Topics
from selector.ops.doctor.findings import Finding, guarded
from selector.settings import Settings
from selector.store.connection import Wiped
from selector.store.store import Store


@dataclass
class _Origin:
    """What the control topic says of the installation."""

    installation: Installation | None = None
    provisioned: bool = False
    truncated: bool = False  # Its first records are gone.

    def note(self, record: Record | None) -> None:
        if isinstance(record, Installation):
            self.installation = self.installation or record
        elif isinstance(record, Mark) and record.name == PROVISIONED:
            self.provisioned = True


async def check_installation(settings: Settings) -> list[Finding]:
    return await guarded("data", "Fix what is named, then run this again.", _check(settings))


async def _check(settings: Settings) -> AsyncIterator[Finding]:
    async with kafka_errors(settings, 6 * REQUEST_TIMEOUT_S):
        origin = await _read_origin(settings)
        shards = origin.installation.shards if origin.installation else settings.shards
        for finding in await _blocks(settings, shards):
            yield finding
    async with Store(settings) as store:
        yield await _counts(store, origin)


async def _read_origin(settings: Settings) -> _Origin:
    origin, topic = _Origin(), Topics(settings).control
    with contextlib.suppress(NotFound):
        async with open_cluster(settings) as cluster:
            origin.truncated = any(
                (await cluster.starts(await cluster.partitions([topic]))).values()
            )
        async with contextlib.aclosing(read_topics(settings, [topic])) as batches:
            async for records in batches:
                for record in records:
                    origin.note(decode(record))
                if origin.installation and origin.provisioned:
                    break
    return origin


async def _blocks(settings: Settings, shards: int) -> list[Finding]:
    topic = Topics(settings).blocks
    with contextlib.suppress(NotFound):
        async with open_cluster(settings) as cluster:
            if (count := len(await cluster.partitions([topic]))) < shards:
                fix = f"kafka-topics.sh --alter --topic {topic} --partitions {shards}"
                detail = f"{topic} has {count} partitions for {shards} shards"
                return [Finding("topics", "fail", detail, fix)]
    return []


async def _counts(store: Store, origin: _Origin) -> Finding:
    lost = origin.truncated and origin.installation is None
    try:
        heads = [await shard.head() for shard in await store.shards()]
    except Wiped as error:
        if lost:
            detail = "the control topic has lost records, and Redis has no copy"
            return Finding("data", "fail", detail, "Restore a backup under a new ADPICK_PREFIX.")
        if origin.provisioned:
            return Finding("data", "fail", str(error), "Run `adpick rebuild`.")
        return Finding("data", "warn", "nothing is counted yet", "Start `adpick worker`.")
    if lost:
        fix = "A worker or a server restores them from Redis when it starts."
        return Finding("data", "warn", "the control topic has lost records", fix)
    if origin.installation is None:
        fix = (
            "Check ADPICK_KAFKA. If Kafka was wiped, `adpick rebuild --force` discards the counts."
        )
        return Finding("data", "fail", "Redis holds counts that Kafka does not know", fix)
    for head in heads:
        check_owner(head, origin.installation)
    return Finding("data", "ok", f"{sum(head.accounting['read'] for head in heads):,} events read")
