"""Where intake resumes in each input partition, and how far in time it has read there."""

import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from aiokafka import OffsetAndMetadata, TopicPartition

from selector.kafka.admin import Cluster
from selector.kafka.control import ControlLog
from selector.kafka.topics import Topics
from selector.settings import Settings
from streams.alerter import Alerter
from streams.blocks import Source
from streams.intake.encoder import Record

_EPOCH = "adpick-epoch="
_TIMES_SAMPLED = 100  # Enough for a steady median, at a cost that does not grow with the round.


@dataclass
class InputPartition:
    partition: TopicPartition
    epoch: int
    end: int  # Everything before it has been sent on.
    watermark_ms: int = 0
    goal: tuple[int, int] | None = None  # An end offset, and the watermark once it is reached.
    read_while_ahead: int = 0

    def advance(self, end: int, records: Sequence[Record], known_to_ms: int) -> None:
        """`known_to_ms` is when the partitions were last listed: a newer one may exist since."""
        self.end = end
        if records:
            # The median, so that a wild timestamp can neither hold time back nor push it on.
            sample = records[:: len(records) // _TIMES_SAMPLED + 1]
            times = [r.timestamp for r in sample if r.timestamp <= known_to_ms]
            self.watermark_ms = max(self.watermark_ms, statistics.median_low(times or [0]))
        if self.goal and end >= self.goal[0]:
            self.watermark_ms, self.goal = max(self.watermark_ms, self.goal[1]), None

    def source(self) -> Source:
        topic, number = self.partition
        return Source(topic, number, self.epoch, self.end, self.watermark_ms)

    def committable(self) -> OffsetAndMetadata:
        return OffsetAndMetadata(self.end, f"{_EPOCH}{self.epoch}")


async def resume(
    settings: Settings,
    control: ControlLog,
    alerter: Alerter,
    cluster: Cluster,
    partitions: Sequence[TopicPartition],
) -> dict[TopicPartition, InputPartition]:
    """Where our own last commit left each partition, if it still can.

    Otherwise the partition is new, or its topic was recreated, or someone moved the group. A new
    epoch then tells the shards not to skip by offset; they still drop copies by id.
    """
    if not partitions:
        return {}
    commits = await cluster.committed(Topics(settings).intake_group, partitions)
    starts, ends = await cluster.starts(partitions), await cluster.ends(partitions)
    inputs = {}
    for partition in partitions:
        offset, note = commits[partition]
        ours = (note or "").startswith(_EPOCH) and offset <= ends[partition]
        epoch = int(note.removeprefix(_EPOCH)) if ours else time.time_ns() // 1000
        if offset < 0:
            offset = await _first_offset(settings, control, cluster, partition, starts[partition])
        elif not starts[partition] <= offset <= ends[partition]:
            await alerter.send(
                "data_lost",
                f"{partition.topic} partition {partition.partition} now holds offsets "
                f"{starts[partition]} to {ends[partition]}, but was read up to {offset}. Kafka "
                "dropped events that may not have been counted.",
            )
            offset = starts[partition]
        inputs[partition] = InputPartition(partition, epoch, offset)
    return inputs


async def _first_offset(
    settings: Settings,
    control: ControlLog,
    cluster: Cluster,
    partition: TopicPartition,
    earliest: int,
) -> int:
    start, topics = settings.start_from, Topics(settings)
    if start == "earliest" or partition.topic not in (topics.impressions, topics.clicks):
        return earliest
    if isinstance(start, datetime):
        return await cluster.offset_at(partition, round(start.timestamp() * 1000))
    # "Latest" is fixed at the first start, so that a partition added later is read whole.
    mark = f"started:{partition.topic}"
    await control.catch_up()
    if mark not in control.marks:
        await control.mark(mark, round(time.time() * 1000))
    return await cluster.offset_at(partition, control.marks[mark])
