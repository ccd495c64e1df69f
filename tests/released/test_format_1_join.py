"""What a release stored must open in every later one. Never regenerate a released format's file.

format_1.json holds a control topic, two blocks, and Redis as it was after the first of them.
"""

import json
from base64 import b64decode
from pathlib import Path

from redis import Redis

from selector.kafka.admin import read_topics
from selector.kafka.clients import Message
from selector.kafka.control import ControlLog
from selector.kafka.publisher import Publisher
from selector.kafka.topics import Topics
from selector.store.store import Store
from streams import blocks
from streams.aggregate.shard import Shard
from streams.alerter import Alerter
from tests.support.shards import MemoryShard, impression

STORED = json.loads(Path(__file__).with_name("format_1.json").read_text())
THEN = 1_790_000_000


async def restore(settings, publisher):
    topics = Topics(settings)
    control = [Message(topics.control, each.encode(), partition=0) for each in STORED["control"]]
    packed = [Message(topics.blocks, b64decode(each), partition=0) for each in STORED["blocks"]]
    await publisher.send(control + packed)
    with Redis.from_url(settings.redis.get_secret_value()) as redis:
        for command, key, values in STORED["redis"]:
            key = key.replace("PREFIX", settings.prefix)
            redis.execute_command(command, key, *map(b64decode, values))


async def test_format_1_opens_whole_and_its_join_goes_on(settings):
    async with Store(settings) as store, Publisher(settings) as publisher:
        await restore(settings, publisher)
        async with ControlLog(settings) as control:
            shard = Shard(store.shard(0), control, publisher, Alerter(publisher))
            await shard.load()
            async for records in read_topics(settings, [Topics(settings).blocks]):
                await shard.apply([each for each in records if each.offset >= shard.offset])
            await shard.commit()
        home, shop = [await store.tally(e, THEN) for e in control.experiments.values()]
        feed, trend = await store.read_feed(0), await store.trend("home")

    dispositions = {name: count for name, count in shard.head.accounting.items() if count}
    assert dispositions == {"read": 11, "counted": 7, "duplicate": 2, "rejected": 2}
    clicks = home.outcomes["click"]
    assert home.impressions[0].sum(axis=0).tolist() == [1, 2]
    assert clicks.events[0].sum(axis=0).tolist() == [1, 1]
    # One unit clicked both arms: a in the stored state, and b in the block applied now.
    assert clicks.sums[0].tolist() == [[1, 0, 0, 0, 1]] * 2
    assert home.counts[0].tolist() == [[1, 0, 0, 0, 1], [2, 0, 1, 0, 2]]
    assert shop.xy[0, 0, 0].tolist() == [2.5, 2.5 * 60]
    assert control.experiments["home"].verdict.winner == "b"
    assert {each.name: each for each in feed.experiments} == control.experiments
    assert (feed.beliefs["home"].rates.shape, trend[0].probability) == ((2, 4), [0, 1])


def test_ids_and_units_hash_as_they_did_in_format_1():
    """Stored rows hold these hashes, so a new event must come to the same ones."""
    [row] = MemoryShard().block([impression(1, unit="u")]).impression_rows()[0]
    stored = blocks.decode(b64decode(STORED["blocks"][0])).impression_rows()[0][0]
    for field in ("id", "id_tail", "seed"):
        assert row[field] == stored[field]
