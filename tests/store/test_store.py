"""The atomic step, against real Redis."""

import asyncio

import pytest
from msgspec.structs import replace
from redis import Redis

from selector.bandit.rules import Outcome
from selector.errors import Unavailable
from selector.settings import Settings
from selector.store.shard import Head, HeadMoved
from selector.store.store import Store
from tests.support.shards import GRACE_S, NOW, WINDOW_S, MemoryShard, click, impression

DAY_S = 86_400
EMPTY = Head(installation="test", shards=1)


@pytest.fixture
async def store(own_redis):
    async with Store(Settings(redis=own_redis.url)) as store:
        await store.shard(0).create(EMPTY)
        yield store


def update_of(memory, events, **options):
    memory.join.apply(memory.block(events, **options))
    return memory.join.drain()


async def test_a_repeated_commit_counts_once_and_a_stale_one_not_at_all(store):
    memory, shard, head = MemoryShard(), store.shard(0), replace(EMPTY, offset=1)
    update = update_of(memory, [impression(1), click(1)])
    await shard.commit(EMPTY, head, update)
    await shard.commit(EMPTY, head, update)
    with pytest.raises(HeadMoved):
        await shard.commit(EMPTY, replace(EMPTY, offset=2), update)
    tally = await store.tally(memory.experiments[1], NOW)
    assert (tally.impressions.sum(), tally.outcomes["click"].events.sum()) == (1, 1)


async def test_a_commit_to_a_full_redis_writes_nothing(store, own_redis):
    update = update_of(MemoryShard(), [impression(n) for n in range(1000)])
    with Redis.from_url(own_redis.url) as redis:
        redis.config_set("maxmemory", 1)
        with pytest.raises(Unavailable, match="maxmemory"):
            await store.shard(0).commit(EMPTY, replace(EMPTY, offset=1), update)
        assert redis.dbsize() == 1


@pytest.mark.parametrize("per_block", [20, 4000])
async def test_an_open_impression_takes_under_48_bytes_until_its_time_is_up(
    store, own_redis, per_block
):
    """Ten windows of steady traffic, in small blocks and in large."""
    memory, shard, head, sizes = MemoryShard(), store.shard(0), EMPTY, []
    step_s = 1 if per_block < 100 else 11
    with Redis.from_url(own_redis.url) as redis:

        def join_bytes():
            return sum(redis.memory_usage(key, samples=0) for key in redis.keys("*ledger*"))

        for at in range(NOW, NOW + 10 * WINDOW_S, step_s):
            events = [impression(f"{at}-{n}", at, unit=f"visitor{n}") for n in range(per_block)]
            old, head = head, replace(head, offset=head.offset + 1)
            await shard.commit(old, head, update_of(memory, events, at=at))
            sizes.append((join_bytes(), sum(map(len, memory.join.states.values()))))
        steady = sizes[len(sizes) // 5 :]
        assert {rows for _, rows in steady} == {((WINDOW_S + GRACE_S) // step_s + 1) * per_block}
        assert max(size / rows for size, rows in steady) < 48
        redis.config_set("rdbcompression", "no")
        assert not any(b"visitor" in redis.dump(key) for key in redis.scan_iter())

        last = update_of(memory, [], at=at + WINDOW_S + GRACE_S + 1)
        await shard.commit(head, replace(head, offset=0), last)
        assert join_bytes() == 0


async def test_a_30_day_window_takes_under_64_bytes_a_click_whatever_was_shown(store, own_redis):
    """Forty days of two blocks each, with a hundred impressions to each of five clicks."""
    purchase = Outcome(name="purchase", after="click", window_s=30 * DAY_S)
    memory, shard, head = MemoryShard(outcomes=(purchase,)), store.shard(0), EMPTY
    for at in range(NOW, NOW + 40 * DAY_S, DAY_S // 2):
        shown = [impression(f"{at}-{n}", at) for n in range(500)]
        clicked = [click(f"{at}-{n}", at) for n in range(5)]
        for events, sent_at in ((shown + clicked, at), ([], at + WINDOW_S + GRACE_S + 1)):
            old, head = head, replace(head, offset=head.offset + 1)
            await shard.commit(old, head, update_of(memory, events, at=sent_at))
    remembered = sum(map(len, memory.join.states.values()))
    with Redis.from_url(own_redis.url) as redis:
        size = sum(redis.memory_usage(key, samples=0) for key in redis.keys("*ledger*"))
    assert remembered == 30 * 2 * 5
    assert size / remembered < 64, size
    print(size / remembered)


async def test_a_cancelled_task_ends_wherever_its_redis_call_had_got_to(store):
    async def poll():
        while True:
            await store.progress()
            await store.read_feed(0)

    for steps in range(60):
        task = asyncio.create_task(poll())
        for _ in range(steps):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task], timeout=10)
        assert task.cancelled()
