"""Sends a round of records to the shards, as blocks."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from selector.events.mapping import Reader
from selector.kafka.clients import Message
from selector.kafka.control import ControlLog
from selector.kafka.publisher import Publisher
from selector.kafka.topics import MAX_BLOCK_BYTES
from selector.settings import Settings
from streams import blocks
from streams.blocks import Block, Source
from streams.intake.adoption import adopt_all
from streams.intake.encoder import Catalog, Encoder, Record

_RECORDS_PER_TURN = 500  # A millisecond or two of encoding.


class Batch(NamedTuple):
    source: Source
    read: Reader
    records: Sequence[Record]


def new_block(settings: Settings, **fields: object) -> Block:
    sent_ms, grace_ms = round(time.time() * 1000), round(settings.grace_s * 1000)
    return replace(Block(format=blocks.FORMAT, sent_ms=sent_ms, grace_ms=grace_ms), **fields)


async def encode(
    catalog: Catalog, template: Block, batches: Sequence[Batch], refusals: Mapping[str, str] = {}
) -> Encoder:
    """Yields to the event loop often, or the other stages' Redis calls would wait out a round."""
    encoder = Encoder(catalog, replace(template, sources=[b.source for b in batches]), refusals)
    for index, batch in enumerate(batches):
        for start in range(0, len(batch.records), _RECORDS_PER_TURN):
            encoder.add(index, batch.read, batch.records[start : start + _RECORDS_PER_TURN])
            await asyncio.sleep(0)
    return encoder


@dataclass(frozen=True)
class Dispatcher:
    topic: str
    catalog: Catalog  # Kept current by `control`.
    control: ControlLog
    publisher: Publisher

    async def encode(self, template: Block, batches: Sequence[Batch]) -> Encoder:
        """An unknown name may have been defined a moment ago, or may match a template."""
        known = self.control.count
        encoder = await encode(self.catalog, template, batches)
        if encoder.lacking:
            await self.control.catch_up()
            refusals = await adopt_all(self.control, encoder.lacking)
            if refusals or self.control.count > known:
                encoder = await encode(self.catalog, template, batches, refusals)
        return encoder

    async def send(self, template: Block, batches: Sequence[Batch]) -> None:
        """Returns once Kafka has it all.

        A shard gets one block at a time. It skips every offset below those that it has seen, so a
        block that overtook an earlier one would make it lose the earlier one's rows.
        """
        encoder = await self.encode(template, batches)
        shards = (await self.control.installation()).shards
        messages = [
            Message(self.topic, blocks.encode(each), partition=shard)
            for shard, each in enumerate(encoder.blocks(shards))
            if each.partitions or each.impressions or each.events or each.skipped or each.rejects
        ]
        if all(len(message.value) <= MAX_BLOCK_BYTES for message in messages):
            await self.publisher.send(messages)
        else:
            for half in _halves(batches):
                await self.send(template, half)


def _halves(batches: Sequence[Batch]) -> tuple[Sequence[Batch], Sequence[Batch]]:
    if len(batches) > 1:
        return batches[: len(batches) // 2], batches[len(batches) // 2 :]
    source, read, records = batches[0]
    middle = len(records) // 2
    partway = replace(source, end=records[middle].offset, watermark_ms=0)
    return [Batch(partway, read, records[:middle])], [Batch(source, read, records[middle:])]
