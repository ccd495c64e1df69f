"""Restores Redis from Kafka: experiments from the control topic, and counts from the blocks."""

import contextlib
from collections.abc import Callable

from aiokafka import TopicPartition
from msgspec import Struct

from selector.errors import Conflict, NotFound
from selector.kafka.admin import open_cluster, read_range
from selector.kafka.clients import within
from selector.kafka.control import Installation
from selector.kafka.installation import PROVISIONED, check_owner, empty_head
from selector.store.connection import Wiped
from selector.store.shard import Head
from streams.aggregate.shard import Shard
from streams.evaluate.announcer import mirror
from streams.wiring import Wiring


class Rebuilt(Struct):
    experiments: int
    shards: list[int]
    events: int
    partial: bool  # Retention had already dropped some blocks.
    complete_from: float | None  # If so, every event read since this time is counted.


async def rebuild(
    wiring: Wiring, everything: bool, force: bool, on_progress: Callable[[int, int], object]
) -> Rebuilt:
    """Shards that Redis still holds are left alone, unless `everything` is asked for."""
    installation = await wiring.control.installation()
    if PROVISIONED not in wiring.control.marks and not force:
        raise NotFound(f"no worker has ever run with the prefix {wiring.settings.prefix}")
    numbers = await _shards_to_rebuild(wiring, installation, everything or force, force)
    partitions = [TopicPartition(wiring.topics.blocks, number) for number in numbers]
    async with within(wiring.settings, None), open_cluster(wiring.settings) as cluster:
        starts, ends = await cluster.starts(partitions), await cluster.ends(partitions)
        folded = await cluster.committed(wiring.topics.fold_group, partitions)
    partial = any(starts.values())
    if partial and everything and not force:
        raise Conflict(
            "Kafka no longer holds the oldest blocks, so rebuilding every shard would lose counts "
            "that Redis still has. Add --force to do it all the same."
        )
    for number in numbers:
        await wiring.store.shard(number).reset(empty_head(installation, rebuilding=True))
    await wiring.store.set_mirrored(0)
    await mirror(wiring)

    total, done, events, first_times = sum(ends[p] - starts[p] for p in partitions), 0, 0, []
    for partition in partitions:
        shard = await Shard.load(wiring, partition.partition, rebuilding=True)
        letters_from = folded[partition].offset
        async with within(wiring.settings, None):
            async for records in read_range(wiring.settings, {partition: starts[partition]}, ends):
                if starts[partition] and not shard.head.offset:
                    first_times.append(records[0].timestamp / 1000)
                await shard.apply(records, letters_from)
                await shard.commit(rebuilding=True)
                done += len(records)
                on_progress(done, total)
        shard.offset = ends[partition]
        await shard.commit()
        events += shard.head.accounting["read"]
    experiments = len(wiring.control.experiments)
    return Rebuilt(experiments, numbers, events, partial, max(first_times, default=None))


async def _shards_to_rebuild(
    wiring: Wiring, installation: Installation, everything: bool, force: bool
) -> list[int]:
    numbers = []
    for number in range(installation.shards):
        head: Head | None = None
        with contextlib.suppress(Wiped):
            head = await wiring.store.shard(number).head()
        if head and not force:
            check_owner(head, installation)
        if everything or head is None:
            numbers.append(number)
    return numbers
