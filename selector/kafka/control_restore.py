"""Makes up for records that the control topic has lost, from the copy that Redis holds.

The first reader to find the gap writes a checkpoint of the copy to the topic. Every reader with the
gap starts from the first checkpoint that closes it, and reads on from there. The others skip it.
"""

import contextlib
import secrets
from collections import defaultdict
from collections.abc import AsyncGenerator, Iterator
from itertools import batched

import msgspec
import structlog
from aiokafka import TopicPartition
from msgspec.structs import replace

from selector.errors import Unavailable
from selector.kafka import control_records as records
from selector.kafka.admin import Cluster, read_range
from selector.kafka.clients import Message
from selector.kafka.control_records import Checkpoint, Header, Installation, Kept, Mark, Record
from selector.kafka.control_state import ANNOUNCED, PROVISIONED, ControlState
from selector.kafka.publisher import Publisher
from selector.store.store import Store

_RECORDS_PER_SEND = 200  # Each send has its own time limit.

log = structlog.get_logger()


async def restore(state: ControlState, cluster: Cluster, partition: TopicPartition) -> None:
    """Brings `state` to a position that the topic still holds."""
    while not await _load_checkpoint(state, cluster, partition):
        copy = await _from_redis(cluster, partition)
        values = map(records.encode, _checkpoint(copy))
        async with Publisher(cluster.settings) as publisher:
            for page in batched(values, _RECORDS_PER_SEND, strict=False):
                await publisher.send([Message(partition.topic, each, partition=0) for each in page])
        log.warning(
            "the control topic had lost records, and was restored from Redis",
            topic=partition.topic,
            experiments=len(copy.experiments),
        )


async def _load_checkpoint(
    state: ControlState, cluster: Cluster, partition: TopicPartition
) -> bool:
    start, end = await _bounds(cluster, partition)
    parts: defaultdict[str | None, list[Kept]] = defaultdict(list)
    async with contextlib.aclosing(_read(cluster, partition, start, end)) as found:
        async for _, record in found:
            if isinstance(record, Kept):
                parts[record.checkpoint].append(record)
            elif isinstance(record, Checkpoint) and record.header.position >= start:
                # A producer's retry can repeat a record.
                kept = {(k.stamps, k.template and k.template.name): k for k in parts[record.id]}
                if len(kept) == record.size:
                    templates = [each.template for each in kept.values() if each.template]
                    experiments = [each.experiment() for each in kept.values() if each.stamps]
                    header = replace(record.header, templates=templates)
                    state.load(record.installation, header, experiments)
                    return True
    return False


async def _from_redis(cluster: Cluster, partition: TopicPartition) -> ControlState:
    """Redis's copy, and then the records that are newer than it."""
    try:
        async with Store(cluster.settings) as store:
            head = await store.shard(0).head(rebuilding=True)
            stored = await store.control_header()  # Format 1 has none.
            header = msgspec.json.decode(stored, type=Header) if stored else Header()
            header.count = max(header.count, await store.mirrored())
            experiments = [each for each in (await store.read_feed(0)).experiments if each.arms]
    except Unavailable as error:
        raise Unavailable(
            f"the topic {partition.topic} has lost records, and Redis's copy cannot be read "
            f"({error}). If that is lost too, restore a backup under a new ADPICK_PREFIX."
        ) from None
    copy, (start, end) = ControlState(), await _bounds(cluster, partition)
    copy.load(Installation(id=head.installation, shards=head.shards), header, experiments)
    async for offset, record in _read(cluster, partition, max(start, header.position), end):
        copy.apply(record, offset)
    copy.position = end
    copy.count = max(copy.count, copy.marks.get(ANNOUNCED, 0))
    copy.marks |= {PROVISIONED: 1, ANNOUNCED: copy.count}
    return copy


def _checkpoint(state: ControlState) -> Iterator[Record]:
    assert state.installed is not None
    name, size = secrets.token_hex(8), len(state.templates) + len(state.experiments)
    yield from state.kept(name)
    header = replace(state.header(), templates=[])
    yield Checkpoint(id=name, size=size, installation=state.installed, header=header)
    yield state.installed  # These two are all that the doctor looks for.
    yield Mark(name=PROVISIONED, value=1)


async def _bounds(cluster: Cluster, partition: TopicPartition) -> tuple[int, int]:
    starts, ends = await cluster.starts([partition]), await cluster.ends([partition])
    return starts[partition], ends[partition]


async def _read(
    cluster: Cluster, partition: TopicPartition, start: int, end: int
) -> AsyncGenerator[tuple[int, Record]]:
    batches = read_range(cluster.settings, {partition: start}, {partition: end})
    async with contextlib.aclosing(batches):
        async for fetched in batches:
            for each in fetched:
                if record := records.decode(each):
                    yield each.offset, record
