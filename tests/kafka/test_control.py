import asyncio
import time

import pytest
from msgspec.structs import replace

from selector.errors import AdpickError, StaleRevision
from selector.experiments import changes
from selector.experiments.experiment import Spec
from selector.kafka.clients import Message
from selector.kafka.control import ControlLog
from selector.kafka.installation import check_owner, provision
from selector.kafka.publisher import Publisher
from selector.kafka.topics import Topics
from selector.store.store import Store


def add_arm(name, arm):
    def edit(current):
        arms = [each.name for each in current.arms] if current else []
        return changes.apply_spec(current, name, Spec(arms=[*arms, arm]), time.time(), set())

    return edit


async def write(settings, value):
    async with Publisher(settings) as publisher:
        await publisher.send([Message(Topics(settings).control, value, partition=0)])


async def test_racing_writers_lose_no_change_and_agree_on_the_result(settings):
    async with ControlLog(settings) as one, ControlLog(settings) as other:
        edits = [(log, name) for log in (one, other) for name in ("x", "y") for _ in range(3)]
        await asyncio.gather(
            *(log.change(name, "apply", add_arm(name, n)) for n, (log, name) in enumerate(edits))
        )
        await write(settings, b"somebody else's record")
        await one.catch_up()
    async with ControlLog(settings) as later:
        assert later.experiments == one.experiments
    assert sorted(each.number for each in one.experiments.values()) == [1, 2]
    assert [(len(e.arms), e.revision) for e in one.experiments.values()] == [(6, 6), (6, 6)]


async def test_of_two_verdicts_on_one_revision_only_the_first_stands(settings):
    async with ControlLog(settings) as one, ControlLog(settings) as other:
        await one.change("x", "apply", add_arm("x", "a"))
        seen = await one.change("x", "apply", add_arm("x", "b"))
        results = await asyncio.gather(
            one.change("x", "verdict", lambda e: changes.stop(e, "a", 1), seen.revision),
            other.change("x", "verdict", lambda e: changes.stop(e, "b", 1), seen.revision),
            return_exceptions=True,
        )
        [kept] = [each for each in results if not isinstance(each, StaleRevision)]
        assert kept.revision == 3 and one.experiments["x"] == other.experiments["x"] == kept


async def test_a_topic_from_a_later_release_is_refused_and_not_half_read(settings):
    await write(settings, b'{"type": "change", "format": 3}')
    with pytest.raises(AdpickError, match="newer adpick"):
        async with ControlLog(settings):
            pass


async def test_a_redis_that_belongs_to_another_kafka_is_refused(settings):
    async with ControlLog(settings) as log, Store(settings) as store:
        installation = await provision(log, store)
        head = await store.shard(0).head()
    check_owner(head, installation)
    with pytest.raises(AdpickError, match="another Kafka"):
        check_owner(head, replace(installation, id="other"))
