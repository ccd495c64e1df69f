"""The conditions on writing what an evaluator has worked out, against real Redis."""

import numpy as np
import pytest
from msgspec.structs import replace
from redis import Redis

from selector.bandit.belief import Belief
from selector.experiments.changes import apply_spec
from selector.experiments.experiment import Spec
from selector.store.feed import Flags, Result, TrendPoint
from selector.store.store import Store
from tests.support.services import fresh_settings

HOME = replace(apply_spec(None, "home", Spec(arms=["a"]), 1.8e9 + 0.1, set()), revision=1)
TOMBSTONE = replace(HOME, revision=2, archived=True, arms=(), deleted=True)


@pytest.fixture
def settings(redis_url):
    return fresh_settings("unused:1", redis_url)


@pytest.fixture
async def store(settings):
    async with Store(settings) as store:
        yield store


async def save(store, experiment, mark, read_at=None):
    belief, point = Belief(np.full((1, 2), mark), np.zeros(1, bool)), TrendPoint(mark, [], [])
    result = Result(experiment, belief, Flags(False, (str(mark),)), b"%d" % mark, point)
    await store.save([result], read_at or await store.stamp())


async def stored(store):
    """The marks of the belief, the flags, the summary and the last point."""
    feed, [summary] = await store.read_feed(0), await store.summaries(["home"])
    marks = [belief.rates[0, 0] for belief in feed.beliefs.values()]
    marks += [flags.warnings[0] for flags in feed.flags.values()] + [summary] * bool(summary)
    return [int(mark) for mark in marks + [point.ts for point in await store.trend("home")][-1:]]


async def test_an_evaluator_with_an_old_definition_overwrites_nothing(store):
    await save(store, replace(HOME, revision=2), 1)
    await save(store, HOME, 2)
    assert await stored(store) == [1] * 4


async def test_an_evaluator_that_read_its_counts_earlier_overwrites_nothing(store):
    earlier = await store.stamp()
    await save(store, HOME, 1)
    await save(store, HOME, 2, earlier)
    assert await stored(store) == [1] * 4
    await save(store, HOME, 3)
    assert await stored(store) == [3] * 4


async def test_a_failover_to_a_slower_clock_refuses_nothing(store):
    await save(store, HOME, 1, await store.stamp() + 3600 * 10**6)
    await save(store, HOME, 2)
    assert await stored(store) == [2] * 4


async def test_an_unchanged_belief_gives_servers_nothing_to_read(store):
    await save(store, HOME, 1)
    cursor = (await store.read_feed(0)).cursor
    await save(store, HOME, 1)
    await store.mirror([HOME])
    assert (await store.read_feed(cursor)).cursor == cursor


async def test_a_deletion_frees_everything_and_a_late_evaluator_brings_nothing_back(store):
    await save(store, HOME, 1)
    await store.mirror([TOMBSTONE])
    await save(store, HOME, 2)
    await store.mirror([HOME])
    assert (await stored(store), (await store.read_feed(0)).experiments) == ([], [TOMBSTONE])


async def test_a_name_that_is_used_again_inherits_nothing(store):
    await save(store, replace(HOME, revision=9), 1)
    await store.mirror([successor := replace(HOME, created_at=HOME.created_at + 0.001)])
    await store.mirror([replace(TOMBSTONE, revision=10)])
    assert (await stored(store), (await store.read_feed(0)).experiments) == ([], [successor])


async def test_an_old_tombstone_leaves_no_key_behind(store, settings):
    await save(store, HOME, 1)
    await store.mirror([TOMBSTONE])
    with Redis.from_url(settings.redis.get_secret_value()) as redis:
        redis.zadd(f"{{{settings.prefix}}}:feed:deleted", {"home": 1})
        await store.mirror([replace(HOME, name="next")])
        assert not any(b"home" in redis.dump(key) for key in redis.keys(f"{{{settings.prefix}}}*"))


async def test_a_feed_of_many_pages_is_read_whole(store):
    experiments = [replace(HOME, name=f"slot-{n}") for n in range(600)]
    await store.mirror(experiments)
    assert (await store.read_feed(0)).experiments == experiments
