import asyncio

import orjson

from selector.events.mapping import read_impression
from streams.blocks import Source
from streams.intake.dispatch import Batch, encode
from streams.intake.encoder import Record
from tests.support.shards import NOW, MemoryShard, impression


async def test_a_large_round_gives_other_services_turns_and_loses_no_record():
    shard, count, turns = MemoryShard(), 10_001, 0
    records = [Record(n, NOW * 1000, orjson.dumps(impression(n)[1])) for n in range(count)]
    batch = Batch(Source("impressions", 0, 1, count, NOW * 1000), read_impression, records)
    encoding = asyncio.create_task(encode(shard.catalog, shard.block(), [batch]))
    while not encoding.done():
        turns += 1
        await asyncio.sleep(0)
    shard.apply(*encoding.result().blocks(1))
    assert turns >= 10
    assert shard.dispositions == {"counted": count}
