"""Whether Kafka and Redis hold one installation, from which a worker could go on counting."""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass

import msgspec

from selector.errors import NotFound
from selector.kafka.admin import open_cluster, read_topics
from selector.kafka.clients import REQUEST_TIMEOUT_S, kafka_errors
from selector.kafka.control import Installation, Mark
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
    origin = _Origin()
    decoder: msgspec.json.Decoder[Installation | Mark] = msgspec.json.Decoder(Installation | Mark)
    with contextlib.suppress(NotFound):
        async with contextlib.aclosing(
            read_topics(settings, [Topics(settings).control])
        ) as batches:
            async for records in batches:
                for record in records:
                    with contextlib.suppress(ValueError, RecursionError):  # It is another kind.
                        _note(origin, decoder.decode(record.value or b""))
                if origin.installation and origin.provisioned:
                    break
    return origin


def _note(origin: _Origin, record: Installation | Mark) -> None:
    if isinstance(record, Installation):
        origin.installation = origin.installation or record
    elif record.name == PROVISIONED:
        origin.provisioned = True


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
    try:
        heads = [await shard.head() for shard in await store.shards()]
    except Wiped as error:
        if origin.provisioned:
            return Finding("data", "fail", str(error), "Run `adpick rebuild`.")
        return Finding("data", "warn", "nothing is counted yet", "Start `adpick worker`.")
    if origin.installation is None:
        fix = (
            "Check ADPICK_KAFKA. If its control topic has lost records, a worker or a server "
            "restores them from Redis when it starts. `adpick rebuild --force` discards the counts."
        )
        return Finding(
            "data", "fail", "Redis holds counts that the control topic does not know", fix
        )
    for head in heads:
        check_owner(head, origin.installation)
    return Finding("data", "ok", f"{sum(head.accounting['read'] for head in heads):,} events read")
