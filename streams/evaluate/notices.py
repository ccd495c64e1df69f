"""The topic that tells evaluators which experiments have new counts.

An experiment belongs to the partition `number % partitions`, which is also the records' key. A
record lists its experiments as 32-bit numbers, since one commit can change thousands.
"""

import asyncio
from collections.abc import Iterable

import numpy as np

from selector.bandit.arrays import Ints
from selector.kafka.admin import open_cluster
from selector.kafka.clients import Message
from selector.kafka.publisher import Publisher
from selector.kafka.topics import Topics
from selector.settings import Settings

_GATHER_S = 0.025  # A pause between sends, in which the commits of several shards collect.
_NUMBERS_PER_RECORD = 100_000  # Under a broker's default limit of 1 MiB.


class Notifier:
    def __init__(self, settings: Settings, publisher: Publisher) -> None:
        self._settings, self._publisher = settings, publisher
        self._unsent: set[int] = set()
        self._added = asyncio.Event()

    def add(self, numbers: Iterable[int]) -> None:
        self._unsent.update(numbers)
        if self._unsent:
            self._added.set()

    async def run(self) -> None:
        topic, partitions = Topics(self._settings).changed, await partition_count(self._settings)
        while True:
            await self._added.wait()
            self._added.clear()
            numbers, self._unsent = self._unsent, set()
            try:
                await self._publisher.send(_records(topic, np.fromiter(numbers, "<u4"), partitions))
            except Exception:
                self.add(numbers)
                raise
            await asyncio.sleep(_GATHER_S)


async def partition_count(settings: Settings) -> int:
    topics = Topics(settings)
    async with open_cluster(settings) as cluster:
        await cluster.create([p for p in topics.plan(settings.shards) if p.name == topics.changed])
        return (await cluster.partition_counts([topics.changed]))[topics.changed]


def _records(topic: str, numbers: Ints, partitions: int) -> list[Message]:
    records = []
    for key in np.unique(keys := numbers % partitions).tolist():
        own = numbers[keys == key]
        for start in range(0, len(own), _NUMBERS_PER_RECORD):
            value = own[start : start + _NUMBERS_PER_RECORD].tobytes()
            records.append(Message(topic, value, b"%d" % key, key))
    return records


def decode(record: bytes | None) -> Ints:
    """Whatever else is on the topic reads as numbers too, and at worst costs an evaluation."""
    return np.frombuffer(record or b"", "<u4", len(record or b"") // 4).astype(np.int64)
