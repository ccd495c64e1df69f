"""Sends a round of records to the shards, as blocks."""

import asyncio
import time
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from selector.events.mapping import Reader
from selector.kafka.clients import Message
from streams import blocks
from streams.blocks import Block, Source
from streams.intake.encoder import Packer, Record
from streams.wiring import Wiring

_NOT_DEFINED = ("unknown_experiment", "unknown_arm")
_RECORDS_PER_TURN = 500


class Batch(NamedTuple):
    source: Source
    read: Reader
    records: Sequence[Record]


def new_block(wiring: Wiring, **fields: object) -> Block:
    block = Block(
        format=blocks.FORMAT,
        sent_ms=round(time.time() * 1000),
        grace_ms=round(wiring.settings.grace_s * 1000),
    )
    return replace(block, **fields)


async def pack(wiring: Wiring, template: Block, batches: Sequence[Batch]) -> Packer:
    """Gives way often, or each of fold's and the judge's trips to Redis would wait out a round."""
    packer = Packer(wiring.targets, replace(template, sources=[b.source for b in batches]))
    for index, batch in enumerate(batches):
        for start in range(0, len(batch.records), _RECORDS_PER_TURN):
            packer.add(index, batch.read, batch.records[start : start + _RECORDS_PER_TURN])
            await asyncio.sleep(0)
    return packer


async def dispatch(wiring: Wiring, template: Block, batches: Sequence[Batch]) -> None:
    """Returns once Kafka has it all.

    A shard gets one block at a time. It skips every offset below those that it has seen, so a
    block that overtook an earlier one would make it lose the earlier one's rows.
    """
    known = len(wiring.control.changes)
    packer = await pack(wiring, template, batches)
    if any(reject.reason in _NOT_DEFINED for reject in packer.rejects):
        await wiring.control.catch_up()  # It may have been created a moment ago.
        if len(wiring.control.changes) > known:
            packer = await pack(wiring, template, batches)
    shards = (await wiring.control.installation()).shards
    messages = [
        Message(wiring.topics.blocks, blocks.encode(block), partition=shard)
        for shard, block in enumerate(packer.blocks(shards))
        if block.partitions or block.impressions or block.clicks or block.skipped or block.rejects
    ]
    if all(len(message.value) <= blocks.MAX_BLOCK_BYTES for message in messages):
        await wiring.publisher.send(messages)
    else:
        for half in _halves(batches):
            await dispatch(wiring, template, half)


def _halves(batches: Sequence[Batch]) -> tuple[Sequence[Batch], Sequence[Batch]]:
    if len(batches) > 1:
        return batches[: len(batches) // 2], batches[len(batches) // 2 :]
    source, read, records = batches[0]
    middle = len(records) // 2
    partway = replace(source, end=records[middle].offset, watermark_ms=0)
    return [Batch(partway, read, records[:middle])], [Batch(source, read, records[middle:])]
