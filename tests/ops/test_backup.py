"""Backups that are taken of a running installation, and restored after Redis or Kafka is lost."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace
from zipfile import ZipFile

import pytest
from confluent_kafka import OFFSET_END, TopicPartition
from confluent_kafka.admin import AdminClient
from redis import Redis

from selector.errors import AdpickError
from selector.experiments.templates import Template
from selector.kafka.control import ControlLog
from selector.kafka.topics import Topics
from selector.ops.backup.archive import open_archive
from tests.support.commands import adpick, adpick_json
from tests.support.services import fresh_settings
from tests.support.stack import running_stack
from tests.support.topics import publish, read_topic
from tests.support.waiting import wait_for

SHOP = {"arms": ["a", "b"], "outcomes": [{"name": "purchase", "after": "click"}]}


def show(settings, ids):
    """Even ids are a's, and every third is clicked."""
    topics = Topics(settings)
    shown = [{"decision_id": n, "experiment": "shop", "arm": "ab"[n % 2]} for n in ids]
    publish(settings.kafka, topics.impressions, shown)
    publish(settings.kafka, topics.clicks, [{"decision_id": n} for n in ids if n % 3 == 0])


def counted(stack):
    report = stack.http.get("/v1/experiments/shop").json()
    return report.get("impressions"), report.get("clicks")


def wait_for_counts(stack, impressions):
    wait_for(lambda: counted(stack) == (impressions, impressions // 3))


def sums(stack):
    return stack.http.get("/v1/experiments/shop/bootstrap").raise_for_status().json()


def state(stack):
    paths = "shop/definition", "shop/history", "shop/bootstrap", "won/definition", "won/history"
    return [stack.http.get(f"/v1/experiments/{path}").raise_for_status().json() for path in paths]


def templates(settings, *new):
    async def run():
        async with ControlLog(settings) as control:
            for template in new:
                await control.change_template(template.name, lambda _, t=template: t)
            return control.templates

    return asyncio.run(run())


def experiments(settings):
    async def run():
        async with ControlLog(settings) as control:
            return control.numbered

    return asyncio.run(run())


def drop_records(kafka, before):
    """What retention does, at once."""
    admin = AdminClient({"bootstrap.servers": kafka})
    for dropped in admin.delete_records(before).values():
        dropped.result()


def wipe_kafka(settings):
    admin = AdminClient({"bootstrap.servers": settings.kafka})

    def ours():
        return [name for name in admin.list_topics().topics if name.startswith(settings.prefix)]

    for deleted in admin.delete_topics(ours()).values():
        deleted.result()
    wait_for(lambda: not ours())


def test_all_comes_back_after_kafka_and_redis_are_lost_and_counting_goes_on(
    apache_kafka, own_redis, tmp_path
):
    settings, file = fresh_settings(apache_kafka, own_redis.url, shards=2), tmp_path / "backup.zip"
    with running_stack(settings, tmp_path) as stack:
        for name, spec in {"gone": {"arms": ["a"]}, "won": {"arms": ["a"]}, "shop": SHOP}.items():
            stack.http.put(f"/v1/experiments/{name}", json=spec).raise_for_status()
        adpick(stack.settings, "stop", "won", "--winner", "a")
        defined = templates(settings, Template(name="campaigns", match="camp-*"))
        show(settings, range(300))
        wait_for_counts(stack, 300)
        marks = partial(read_topic, apache_kafka, Topics(settings).control)
        wait_for(lambda: any(each.get("value") == 4 for each in marks()))  # All is announced.
        before = state(stack)
        saved = adpick_json(settings, "backup", file)
        assert (saved["experiments"], saved["templates"], saved["events"]) == (3, 1, 400)
    wipe_kafka(settings)
    assert "another Kafka" in adpick(settings, "restore", file, fails=True)
    with Redis.from_url(own_redis.url) as redis:
        redis.flushall()

    assert adpick_json(settings, "restore", file)["shards"] == [0, 1]
    with running_stack(settings, tmp_path / "after") as stack:
        assert state(stack) == before and templates(settings) == defined
        assert stack.http.get("/v1/experiments/won").json()["winner"] == "a"
        show(settings, range(150, 600))  # Half of the backup's events are sent again.
        sale = {"decision_id": 3, "outcome": "purchase", "value": 80}
        publish(apache_kafka, Topics(settings).outcomes, [sale])
        wait_for(lambda: stack.http.get("/v1/accounting").json()["read"] == 400 + 600 + 1)
        assert counted(stack) == (600, 200)
        arms = stack.http.get("/v1/experiments/shop").json()["arms"]
        assert [arm["outcomes"]["purchase"]["total"] for arm in arms] == [0, 80]
        alerts = read_topic(apache_kafka, Topics(settings).alerts)
        assert not {alert["kind"] for alert in alerts} & {"created", "data_lost"}

        assert "nothing to restore" in adpick(settings, "restore", file)
        assert "adpick restore" in adpick(settings, "rebuild", "--all", fails=True)
        adpick(settings, "restore", file, "--all")
        wait_for_counts(stack, 600)


@pytest.fixture(scope="module")
def amid_traffic(apache_kafka, redis_url, tmp_path_factory):
    """A backup taken while events flow, and the counts once some more have followed it."""
    settings, done = fresh_settings(apache_kafka, redis_url, shards=2), threading.Event()
    file = tmp_path_factory.mktemp("backup") / "backup.zip"

    def traffic():
        sent = 0
        while not done.is_set():
            show(settings, range(sent, sent := sent + 30))
        return sent

    with running_stack(settings, file.parent) as stack, ThreadPoolExecutor() as pool:
        stack.http.put("/v1/experiments/shop", json=SHOP).raise_for_status()
        sending = pool.submit(traffic)
        try:
            wait_for(lambda: counted(stack)[0])
            adpick(settings, "backup", file)
        finally:
            done.set()
        show(settings, range(sending.result(), sent := sending.result() + 30))
        wait_for_counts(stack, sent)
        yield SimpleNamespace(stack=stack, file=file, sent=sent, sums=sums(stack))


def test_a_backup_makes_up_for_the_blocks_that_kafka_has_dropped(amid_traffic):
    stack, settings = amid_traffic.stack, amid_traffic.stack.settings
    with open_archive(amid_traffic.file) as archive:
        offsets = archive.manifest.offsets
    older = [TopicPartition(Topics(settings).blocks, *each) for each in enumerate(offsets)]
    drop_records(settings.kafka, older)
    with Redis.from_url(settings.redis.get_secret_value()) as redis:
        redis.delete(*redis.keys(f"{{{settings.prefix}*"))

    assert adpick_json(settings, "restore", amid_traffic.file)["complete"]
    wait_for_counts(stack, amid_traffic.sent)
    assert sums(stack) == amid_traffic.sums


def test_a_restore_under_a_new_prefix_reads_on_in_the_same_topics(
    amid_traffic, apache_kafka, redis_url, tmp_path
):
    topics = Topics(amid_traffic.stack.settings)
    inputs = {"impressions_topic": topics.impressions, "clicks_topic": topics.clicks}
    settings = fresh_settings(apache_kafka, redis_url, **inputs)
    adpick(settings, "restore", amid_traffic.file)
    with running_stack(settings, tmp_path) as stack:
        wait_for_counts(stack, amid_traffic.sent)
        assert sums(stack) == amid_traffic.sums


def test_a_control_topic_that_lost_its_history_is_backed_up_as_it_stands(
    amid_traffic, apache_kafka, redis_url, tmp_path
):
    settings, file = amid_traffic.stack.settings, tmp_path / "backup.zip"
    before = experiments(settings)
    with Redis.from_url(redis_url) as redis:  # Its copy makes up for the lost records.
        wait_for(lambda: redis.exists(f"{{{settings.prefix}}}:control"))
    everything = [TopicPartition(Topics(settings).control, 0, OFFSET_END)]
    drop_records(apache_kafka, everything)
    adpick(settings, "backup", file)
    adpick(anew := fresh_settings(apache_kafka, redis_url), "restore", file)
    assert experiments(anew) == before


def test_another_installation_is_not_overwritten(amid_traffic, apache_kafka, redis_url):
    settings = fresh_settings(apache_kafka, redis_url, shards=2)
    templates(settings, Template(name="campaigns", match="camp-*"))
    assert "is in use" in adpick(settings, "restore", amid_traffic.file, fails=True)


def test_a_damaged_backup_is_refused(amid_traffic, tmp_path):
    whole, file = amid_traffic.file.read_bytes(), tmp_path / "damaged.zip"
    for damaged in (whole[:-1], whole[:100] + bytes([whole[100] ^ 1]) + whole[101:], b"a,b\n"):
        file.write_bytes(damaged)
        with pytest.raises(AdpickError, match="not a whole adpick backup"), open_archive(file):
            pass


def test_a_newer_backup_is_refused(tmp_path):
    with ZipFile(file := tmp_path / "backup.zip", "w") as archive:
        archive.writestr("manifest.json", json.dumps({"format": 3}))
    with pytest.raises(AdpickError, match="newer adpick"), open_archive(file):
        pass
