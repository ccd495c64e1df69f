"""How far a shard has seen each input partition, in offsets and in time."""

import msgspec
import numpy as np
from msgspec import Struct

from selector.bandit.arrays import Ints
from streams.blocks import Block

_NEVER = np.iinfo(np.int64).max


class PartitionWatermark(Struct, array_like=True):
    topic: str
    partition: int
    epoch: int = 0
    end: int = 0
    watermark_ms: int = 0


class Watermarks(Struct, dict=True):
    sources: list[
        PartitionWatermark
    ] = []  # Only ever appended to: waiting clicks refer to them by position.
    partitions: dict[str, int] = {}
    listed_at_ms: int = 0  # A stale worker's older list of partitions does not replace this one.
    states: list[str] = msgspec.field(default_factory=list, name="ledgers")  # Those in Redis.
    # Every input partition has been read up to this time.
    watermark_ms: int = msgspec.field(default=0, name="read_to_ms")
    horizon_ms: int = 0  # The watermark less the grace. Join state due before it has expired.

    def __post_init__(self) -> None:
        self._positions = {(s.topic, s.partition): n for n, s in enumerate(self.sources)}

    @staticmethod
    def decode(stored: bytes | None) -> Watermarks:
        return msgspec.msgpack.decode(stored, type=Watermarks) if stored else Watermarks()

    def position(self, topic: str, partition: int) -> int:
        if (topic, partition) not in self._positions:
            self._positions[topic, partition] = len(self.sources)
            self.sources.append(PartitionWatermark(topic, partition))
        return self._positions[topic, partition]

    def admit(self, block: Block) -> Ints:
        """For each of the block's sources, the first offset not seen before this block."""
        firsts = np.zeros(len(block.sources), np.int64)
        for index, source in enumerate([] if block.redriven else block.sources):
            seen = self.sources[self.position(source.topic, source.partition)]
            if source.epoch < seen.epoch:
                firsts[index] = _NEVER
                continue
            firsts[index] = first = seen.end if source.epoch == seen.epoch else 0
            seen.epoch, seen.end = source.epoch, max(first, source.end)
            seen.watermark_ms = max(seen.watermark_ms, source.watermark_ms)
        return firsts

    def advance(self, block: Block) -> None:
        """The watermark is the minimum over all input partitions. No clock moves it."""
        if not block.partitions:
            return
        if block.sent_ms >= self.listed_at_ms:
            self.partitions, self.listed_at_ms = block.partitions, block.sent_ms
        slowest = min(
            self.sources[self.position(topic, partition)].watermark_ms
            for topic, count in self.partitions.items()
            for partition in range(count)
        )
        self.watermark_ms = max(self.watermark_ms, slowest)
        self.horizon_ms = max(self.horizon_ms, self.watermark_ms - block.grace_ms)
