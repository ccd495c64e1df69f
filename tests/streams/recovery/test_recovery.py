"""Dead letters, redrive, and what happens when Kafka or Redis has lost something."""

import asyncio
import base64
import signal

from confluent_kafka import OFFSET_END, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic
from redis import Redis

from selector.kafka.clients import Message
from selector.kafka.publisher import Publisher
from selector.kafka.topics import Topics
from selector.local.kafka import memory_broker
from tests.support.commands import adpick, adpick_json
from tests.support.services import fresh_settings
from tests.support.stack import running_stack
from tests.support.topics import publish, read_topic
from tests.support.waiting import wait_for


def show(stack, name, ids, arm="a", clicked=True):
    topics, kafka = Topics(stack.settings), stack.settings.kafka
    ids = [f"{name}-{n}" for n in ids]
    publish(kafka, topics.clicks, [{"decision_id": each} for each in ids[::2] if clicked])
    events = [{"decision_id": each, "experiment": name, "arm": arm} for each in ids]
    publish(kafka, topics.impressions, events)


def counts(stack, name):
    arms = stack.http.get(f"/v1/experiments/{name}").json().get("arms", [])
    return {arm["name"]: (arm["impressions"], arm["clicks"]) for arm in arms}


def read(stack):
    return stack.http.get("/v1/accounting").json()["read"]


def messages(stack, topic, /, **fields):
    found = read_topic(stack.settings.kafka, getattr(Topics(stack.settings), topic))
    return [each for each in found if fields.items() <= each.items()]


def drop_records(settings, topic):
    """What retention does, at once."""
    admin = AdminClient({"bootstrap.servers": settings.kafka})
    partitions = [TopicPartition(topic, n, OFFSET_END) for n in range(settings.shards)]
    for dropped in admin.delete_records(partitions).values():
        dropped.result()


def test_redrive_counts_dead_letters_once_with_their_clicks_as_each_cause_is_fixed(stack, name):
    before = read(stack)
    show(stack, name, range(10))
    show(stack, name, range(10, 14), arm="b")
    wait_for(lambda: read(stack) == before + 21)
    assert adpick_json(stack.settings, "redrive")["impressions"] == 0

    def redrive(arms):
        stack.http.put(f"/v1/experiments/{name}", json={"arms": arms}).raise_for_status()
        before, result = read(stack), adpick_json(stack.settings, "redrive")
        wait_for(lambda: read(stack) == before + result["impressions"] + result["clicks"])
        return result["left"], counts(stack, name)

    assert redrive(["a"]) == ({"unknown_arm": 4, "impression_rejected": 2}, {"a": (10, 5)})
    for _ in range(2):
        assert redrive(["a", "b"]) == ({}, {"a": (10, 5), "b": (4, 2)})


def test_huge_and_bad_records_are_kept_as_they_came_and_stall_nothing(stack, name):
    stack.http.put(f"/v1/experiments/{name}", json={"arms": ["a"]}).raise_for_status()
    junk = [bytes([n]) * 200_000 for n in range(240, 256)]
    topics = Topics(stack.settings)

    async def send():
        async with Publisher(stack.settings) as publisher:
            await publisher.send([Message(topics.clicks, value, partition=0) for value in junk])
            await publisher.send([Message(topics.blocks, b"not a block", partition=0)])

    asyncio.run(send())
    show(stack, name, range(100))
    wait_for(lambda: counts(stack, name) == {"a": (100, 50)})
    wait_for(lambda: len(messages(stack, "dead_letters", reason="invalid_json")) == len(junk))
    letters = messages(stack, "dead_letters", reason="invalid_json", topic=topics.clicks)
    assert sorted(base64.b64decode(letter["original"]) for letter in letters) == junk
    assert messages(stack, "alerts", kind="bad_block")


def test_what_retention_took_is_told_and_never_passed_over(apache_kafka, own_redis, tmp_path):
    settings = fresh_settings(apache_kafka, own_redis.url)
    topics = Topics(settings)
    with running_stack(settings, tmp_path) as stack, Redis.from_url(own_redis.url) as redis:
        stack.http.put("/v1/experiments/home", json={"arms": ["a"]}).raise_for_status()
        stack.http.post("/v1/experiments/home/stop", json={"winner": "a"}).raise_for_status()
        show(stack, "home", range(100))
        wait_for(lambda: counts(stack, "home") == {"a": (100, 50)})
        assert "nothing to rebuild" in adpick(settings, "rebuild")

        stack.worker.stop()
        drop_records(settings, topics.blocks)
        show(stack, "home", range(100, 140), clicked=False)
        drop_records(settings, topics.impressions)
        show(stack, "home", range(200, 220))
        stack.worker.start()
        wait_for(lambda: counts(stack, "home") == {"a": (120, 60)})
        assert messages(stack, "alerts", kind="data_lost")

        refusal = adpick(settings, "rebuild", "--all", fails=True)
        assert "--force" in refusal and not refusal.startswith("\n")
        assert counts(stack, "home") == {"a": (120, 60)}
        redis.flushall()
        assert "PARTIAL" in adpick(settings, "rebuild")
        assert counts(stack, "home") == {"a": (20, 10)}
        assert stack.http.get("/v1/experiments/home").json()["winner"] == "a"


def test_a_recreated_input_topic_is_told_and_counted_from_its_start(
    apache_kafka, redis_url, tmp_path
):
    settings = fresh_settings(apache_kafka, redis_url)
    with running_stack(settings, tmp_path) as stack:
        stack.http.put("/v1/experiments/home", json={"arms": ["a"]}).raise_for_status()
        show(stack, "home", range(100))
        wait_for(lambda: counts(stack, "home") == {"a": (100, 50)})
        assert not messages(stack, "alerts", kind="data_lost")
        admin, topic = AdminClient({"bootstrap.servers": apache_kafka}), Topics(settings).clicks
        stack.worker.signal(signal.SIGSTOP)
        admin.delete_topics([topic])[topic].result()
        wait_for(lambda: topic not in admin.list_topics().topics)
        admin.create_topics([NewTopic(topic, settings.shards)])[topic].result()
        show(stack, "home", range(100, 500))  # Past the offsets that the worker had reached.
        stack.worker.signal(signal.SIGCONT)
        wait_for(lambda: counts(stack, "home") == {"a": (500, 250)})
        assert topic in messages(stack, "alerts", kind="data_lost")[0]["message"]


def test_a_forced_rebuild_after_kafka_is_wiped_leaves_a_clean_installation(
    apache_kafka, own_redis, tmp_path
):
    with memory_broker() as former:
        settings = fresh_settings(former, own_redis.url, shards=4)
        with running_stack(settings, tmp_path) as stack:
            stack.http.put("/v1/experiments/old", json={"arms": ["a"]}).raise_for_status()
            show(stack, "old", range(100))
            wait_for(lambda: counts(stack, "old") == {"a": (100, 50)})
            assert "The counts are complete" in adpick(settings, "rebuild", "--all")
            assert counts(stack, "old") == {"a": (100, 50)}

    settings = settings.model_copy(update={"kafka": apache_kafka, "shards": 2})
    adpick(settings, "rebuild", "--force")
    with Redis.from_url(own_redis.url) as redis:
        assert not redis.keys(f"{{{settings.prefix}:[23]}}:*")
    with running_stack(settings.model_copy(update={"shards": 16}), tmp_path / "new") as stack:
        stack.http.put("/v1/experiments/new", json={"arms": ["a"]}).raise_for_status()
        show(stack, "new", range(10))
        wait_for(lambda: counts(stack, "new") == {"a": (10, 5)})
        assert stack.http.get("/v1/experiments/old").status_code == 404
        assert "created with 2 shards" in stack.worker.output()
