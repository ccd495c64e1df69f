"""How far intake has read one input partition, in offsets and in time."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
from aiokafka import OffsetAndMetadata, TopicPartition

from streams.blocks import Source
from streams.intake.encoder import Record

EPOCH_NOTE = "adpick-epoch="  # Begins the metadata of each offset that we commit.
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
        return OffsetAndMetadata(self.end, f"{EPOCH_NOTE}{self.epoch}")


class _Watermarks(msgspec.Struct):
    sources: list[Source] = []


def partitions_read(watermarks: bytes | None) -> set[TopicPartition]:
    """Those that a shard has had a block from, given its stored watermarks."""
    sources = msgspec.msgpack.decode(watermarks, type=_Watermarks).sources if watermarks else []
    return {TopicPartition(each.topic, each.partition) for each in sources if each.epoch}
