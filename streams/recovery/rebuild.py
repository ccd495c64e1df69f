"""Restores Redis from Kafka: experiments from the control topic, and counts from the blocks."""

import contextlib
from collections.abc import Callable
from itertools import batched

from aiokafka import TopicPartition
from msgspec import Struct

from selector.errors import Conflict, NotFound
from selector.kafka.admin import open_cluster, read_range
from selector.kafka.clients import kafka_errors
from selector.kafka.control import ControlLog, Installation
from selector.kafka.installation import PROVISIONED, RESTORED, check_owner, empty_head
from selector.kafka.publisher import Publisher
from selector.kafka.topics import Topics
from selector.settings import Settings
from selector.store.connection import WORKER_TIMEOUT_S, Wiped
from selector.store.shard import Head
from selector.store.store import Store
from streams.aggregate.shard import Shard
from streams.alerter import Alerter
from streams.evaluate.announcer import mirror

# Shards choose their periods by each other's traffic, so some go together. Each takes memory.
_SHARDS_AT_ONCE = 4


class Rebuilt(Struct):
    experiments: int
    shards: list[int]
    events: int
    partial: bool  # Retention had already dropped some blocks.
    complete_from: float | None  # If so, every event read since this time is counted.


async def rebuild(
    settings: Settings, everything: bool, force: bool, on_progress: Callable[[int, int], object]
) -> Rebuilt:
    """Shards that Redis still holds are left alone, unless `everything` is asked for."""
    async with (
        Store(settings, WORKER_TIMEOUT_S) as store,
        Publisher(settings) as publisher,
        ControlLog(settings) as control,
    ):
        topics, alerter = Topics(settings), Alerter(publisher)
        installation = await control.installation()
        if PROVISIONED not in control.marks and not force:
            raise NotFound(f"no worker has ever run with the prefix {settings.prefix}")
        numbers = await _shards_to_rebuild(store, installation, everything or force, force)
        restored = bool(numbers) and RESTORED in control.marks
        if restored and not force:
            raise Conflict(
                "this installation began from a backup, so Kafka lacks its older counts. Run "
                "`adpick restore` with the newest backup, or add --force to go without them."
            )
        partitions = [TopicPartition(topics.blocks, number) for number in numbers]
        async with kafka_errors(settings, None), open_cluster(settings) as cluster:
            starts, ends = await cluster.starts(partitions), await cluster.ends(partitions)
            committed = await cluster.committed(topics.aggregator_group, partitions)
        partial = restored or any(starts.values())
        if partial and everything and not force:
            raise Conflict(
                "Kafka no longer holds the oldest blocks, so rebuilding every shard would lose "
                "counts that Redis still has. Add --force to do it all the same."
            )
        await _discard_foreign(store, installation)
        for number in numbers:
            await store.shard(number).delete()
            await store.shard(number).create(empty_head(installation, rebuilding=True))
        await store.set_mirrored(0)
        await mirror(control, store)

        total, done, events, first_times = sum(ends[p] - starts[p] for p in partitions), 0, 0, []
        for group in batched(partitions, _SHARDS_AT_ONCE, strict=False):
            shards = {
                p: Shard(store.shard(p.partition), control, publisher, alerter) for p in group
            }
            for shard in shards.values():
                await shard.load(rebuilding=True)
            async with kafka_errors(settings, None):
                async for records in read_range(settings, {p: starts[p] for p in group}, ends):
                    partition = TopicPartition(topics.blocks, records[0].partition)
                    shard = shards[partition]
                    if starts[partition] and not shard.head.offset:
                        first_times.append(records[0].timestamp / 1000)
                    await shard.apply(records, letters_from=committed[partition].offset)
                    await shard.commit(rebuilding=True)
                    done += len(records)
                    on_progress(done, total)
            for partition, shard in shards.items():
                shard.offset = ends[partition]
                await shard.commit()
                events += shard.head.accounting["read"]
    complete_from = max(first_times, default=None)
    return Rebuilt(len(control.experiments), numbers, events, partial, complete_from)


async def _shards_to_rebuild(
    store: Store, installation: Installation, everything: bool, force: bool
) -> list[int]:
    numbers = []
    for number in range(installation.shards):
        head = await _head(store, number)
        if head and not force:
            check_owner(head, installation)
        if everything or head is None:
            numbers.append(number)
    return numbers


async def _discard_foreign(store: Store, installation: Installation) -> None:
    """Another installation's experiments, and the shards that it had and this one has not."""
    head = await _head(store, 0)
    if head and head.installation != installation.id:
        await store.forget_experiments()
        for number in range(installation.shards, head.shards):
            await store.shard(number).delete()


async def _head(store: Store, number: int) -> Head | None:
    with contextlib.suppress(Wiped):
        return await store.shard(number).head()
    return None
