import asyncio
import time

import pytest
from confluent_kafka import OFFSET_END, TopicPartition
from confluent_kafka.admin import AdminClient
from msgspec.structs import replace

from selector.errors import AdpickError, StaleRevision, TooLarge, Unavailable
from selector.experiments import changes
from selector.experiments.experiment import Reopening, Spec
from selector.experiments.templates import Template
from selector.kafka.admin import read_topics
from selector.kafka.clients import Message
from selector.kafka.control import ControlLog
from selector.kafka.control_history import read_history
from selector.kafka.control_state import ControlState
from selector.kafka.idle import IdleSweep
from selector.kafka.installation import check_owner, provision
from selector.kafka.publisher import Publisher
from selector.kafka.topics import Topics
from selector.store.store import Store
from streams.evaluate.announcer import alert_of, mirror
from tests.support.calls import act, counts, feed, report
from tests.support.commands import adpick_json
from tests.support.stack import running_stack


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


def deleted(experiment):
    return changes.delete(changes.archive(experiment))


async def put_template(log, **fields):
    await log.change_template("camps", lambda _: Template(name="camps", match="camp-*", **fields))


async def history(log, name):
    experiment = log.experiments[name]
    return [each async for each in read_history(log, experiment, 1, experiment.revision)]


def lose_records(settings, before=OFFSET_END):
    """What retention does, at once."""
    admin = AdminClient({"bootstrap.servers": settings.kafka})
    [lost] = admin.delete_records([TopicPartition(Topics(settings).control, 0, before)]).values()
    lost.result()


async def test_a_record_holds_only_what_changed_and_the_history_is_whole(settings):
    async with ControlLog(settings) as log:
        await asyncio.gather(*(log.change("x", "apply", add_arm("x", n)) for n in range(40)))
        entries = await history(log, "x")
    assert [each.changes for each in entries[1:]] == [[f"added arm '{n}'"] for n in range(1, 40)]
    batches = read_topics(settings, [Topics(settings).control])
    sizes = [len(each.value) async for records in batches for each in records]
    assert sizes[-1] < 1.1 * sizes[1]


async def test_a_stale_leader_is_refused_even_where_a_reused_name_has_its_revision(settings):
    async with ControlLog(settings) as log:
        seen = await log.change("x", "apply", add_arm("x", "a"))
        await log.change("x", "delete", deleted)
        new = await log.change("x", "apply", add_arm("x", "a"))
        with pytest.raises(StaleRevision):
            await log.change("x", "verdict", lambda _: changes.stop(seen, "a", 1), seen.revision)
        assert log.experiments["x"] == new and (new.number, new.revision) == (2, 1)


async def test_alerts_say_who_and_why_and_tell_of_a_reopening(settings):
    reopening = Reopening(at=2, cause="The rates have changed.", evidence_from=2, winner="a")
    async with ControlLog(settings) as log:
        await log.change("x", "apply", add_arm("x", "a"))
        await log.change("x", "stop", lambda e: changes.stop(e, "a", 1), actor="ann", reason="done")
        await log.change("x", "reopen", lambda e: changes.reopen(e, reopening))
    alerts = [(a.kind, a.actor, a.reason) for a in map(alert_of, log.unannounced)]
    assert alerts[1:] == [("stopped", "ann", "done"), ("reopened", "adpick", None)]


async def test_racing_writers_keep_within_a_templates_quota(settings):
    async with ControlLog(settings) as one, ControlLog(settings) as other:
        await put_template(one, max_experiments=5)
        await other.catch_up()
        adopting = ((one, other)[n % 2].adopt(f"camp-{n}", ["a"]) for n in range(20))
        results = await asyncio.gather(*adopting, return_exceptions=True)
        assert sum(isinstance(each, TooLarge) for each in results) == 15
        assert await one.adopt("other", ["a"]) is None
        await one.catch_up()
        assert len(one.experiments) == 5


async def test_an_idle_experiment_is_archived_and_then_freed(settings):
    async def never_shown(experiments):
        return [[] for _ in experiments]

    async with ControlLog(settings) as log:
        await put_template(log, idle_s=100)
        await log.adopt("camp-1", ["a"])
        await log.change("camp-own", "apply", add_arm("camp-own", "a"))
        sweep, now = IdleSweep(log, never_shown), time.time()
        await sweep.step(now + 50)
        assert not log.experiments["camp-1"].archived
        await sweep.step(now + 1000)
        assert log.experiments["camp-1"].archived
        await sweep.step(now + 2000)
        assert list(log.experiments) == ["camp-own"]


@pytest.mark.parametrize("with_header", [True, False])
async def test_records_lost_to_retention_are_restored_from_redis(settings, with_header):
    async with ControlLog(settings) as running, Store(settings) as store:
        installation = await provision(running, store)
        for name in ("gone", "x", "y"):
            await running.change(name, "apply", add_arm(name, "a"))
        await running.change("gone", "delete", deleted)
        if with_header:
            await put_template(running)
            await mirror(running, store)
        else:  # As in format 1.
            await store.mirror(list(running.experiments.values()))
        mirrored = running.position
        await running.change("x", "apply", add_arm("x", "only in Kafka"))
        await running.change("z", "apply", add_arm("z", "a"))
        lose_records(settings, mirrored)

        logs = [ControlLog(settings), ControlLog(settings)]
        one, other = await asyncio.gather(*(log.__aenter__() for log in logs))
        await one.change("w", "apply", add_arm("w", "a"))
        await running.change("x", "apply", add_arm("x", "c"))
        for log in (one, other):
            await log.catch_up()
            assert log.experiments == running.experiments and len(log.experiments) == 4
            assert (log.templates, log.installed) == (running.templates, installation)
            assert [each.revision for each in await history(log, "x")] == [3]
            await log.__aexit__()

    backup = ControlState()
    for offset, record in enumerate(one.kept()):
        backup.apply(record, offset)
    assert (backup.numbered, backup.templates) == (one.numbered, one.templates)


async def test_lost_records_with_no_copy_in_redis_are_refused_and_not_half_read(settings):
    async with ControlLog(settings) as log:
        await log.change("x", "apply", add_arm("x", "a"))
    lose_records(settings)
    with pytest.raises(Unavailable, match="has lost records"):
        async with ControlLog(settings):
            pass


def test_counting_and_controls_go_on_after_a_restart_on_an_expired_topic(settings, tmp_path):
    with running_stack(settings, tmp_path) as stack:
        stack.http.put("/v1/experiments/x", json={"arms": ["a", "b"]}).raise_for_status()
        act(stack.http, "x", "stop", winner="b").raise_for_status()
        feed(stack.http, "x", a=(5, 2))
        stack.worker.stop()
    lose_records(settings)
    with running_stack(settings, tmp_path) as stack:
        feed(stack.http, "x", a=(1, 1))
        assert act(stack.http, "x", "pin", arm="a").json()["revision"] == 3
        assert (counts(stack.http, "x")["a"], report(stack.http, "x")["winner"]) == ((6, 3), "b")
        assert adpick_json(settings, "doctor")["ok"]
