"""Each shard's blocks: those that workers wrote, then those they will write of the unread input."""

import contextlib
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

from aiokafka import TopicPartition

from selector.kafka.admin import Cluster, read_range
from selector.kafka.readers import Readers
from selector.kafka.topics import Topics
from selector.settings import Settings
from streams import blocks
from streams.blocks import Block, Source
from streams.export.spool import Spool
from streams.intake.catalog import Catalog
from streams.intake.dispatch import Batch, encode, new_block
from streams.intake.inputs import EPOCH_NOTE


@dataclass
class History:
    settings: Settings
    cluster: Cluster
    catalog: Catalog
    folder: Path

    def __post_init__(self) -> None:
        self._topics, self._unread = Topics(self.settings), Spool[Block](self.folder / "unread")
        self.complete_from_ms = 0  # Set if retention has dropped blocks that were asked for.

    async def encode_unread(self, readers: Readers, shards: int) -> None:
        """Before `blocks`. Intake writes blocks before it commits, so none falls between."""
        cluster, partitions = self.cluster, await self.cluster.partitions(self._topics.inputs)
        commits = await cluster.committed(self._topics.intake_group, partitions)
        starts, ends = await cluster.starts(partitions), await cluster.ends(partitions)
        starts = {each: max(starts[each], commits[each].offset) for each in partitions}
        async for records in read_range(self.settings, starts, ends):
            await readers.prepare(records)
            topic, partition = where = TopicPartition(records[0].topic, records[0].partition)
            note = commits[where].metadata or ""
            epoch = int(note.removeprefix(EPOCH_NOTE)) if note.startswith(EPOCH_NOTE) else 0
            source = Source(topic, partition, epoch, records[-1].offset + 1, 0)
            batch = Batch(source, readers[topic], records)
            encoder = await encode(self.catalog, new_block(self.settings), [batch])
            for shard, block in enumerate(encoder.blocks(shards)):
                self._unread.add(shard, block)

    async def blocks(self, shard: int, from_ms: int) -> AsyncIterator[Block]:
        partition = TopicPartition(self._topics.blocks, shard)
        start = await self.cluster.offset_at(partition, from_ms)
        ends, oldest_ms = await self.cluster.ends([partition]), round(time.time() * 1000)
        async for records in read_range(self.settings, {partition: start}, ends):
            oldest_ms = min(oldest_ms, records[0].timestamp)
            for record in records:
                with contextlib.suppress(blocks.BadBlock):  # The aggregator skips it too.
                    yield blocks.decode(record.value or b"")
        if 0 < start <= (await self.cluster.starts([partition]))[partition]:
            self.complete_from_ms = max(self.complete_from_ms, oldest_ms)
        for block in self._unread.take(shard):
            yield block
