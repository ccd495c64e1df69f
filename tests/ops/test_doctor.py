import asyncio
import json

import pytest
import redis
from aiokafka.admin import NewTopic
from click.testing import CliRunner
from confluent_kafka import OFFSET_END, TopicPartition
from confluent_kafka.admin import AdminClient
from msgspec.structs import replace

from selector.cli.doctor import doctor
from selector.kafka.admin import open_cluster
from selector.kafka.clients import Message, new_producer, send_all, started
from selector.kafka.control import ControlLog
from selector.kafka.installation import empty_head, provision
from selector.kafka.topics import Topics
from selector.local.kafka import memory_broker
from selector.local.ports import HOST, free_port
from selector.local.redis import RedisServer
from selector.ops.doctor.examination import examine
from selector.ops.doctor.installation import check_installation
from selector.ops.doctor.kafka import Topic, check_kafka, replication
from selector.ops.doctor.redis import check_redis
from selector.store.store import Store
from tests.support.services import fresh_settings
from tests.support.waiting import eventually

NOWHERE = f"{HOST}:{free_port()}"


@pytest.fixture
def settings(apache_kafka, own_redis):
    return fresh_settings(apache_kafka, own_redis.url, shards=1)


def about(check, findings):
    return [found for found in findings if found.check == check]


def statuses(findings):
    return {found.check: found.status for found in findings}


async def create_topics(settings, **configs):
    """As the worker would, but for the settings given by the last word of a topic's name."""
    plans = Topics(settings).plan(settings.shards)
    topics = [
        NewTopic(p.name, 1, 1, None, p.config | configs.get(p.name.rpartition(".")[2], {}))
        for p in plans
    ]
    async with open_cluster(settings) as cluster:
        await cluster.admin.create_topics(topics)

    async def settled():
        findings = await check_kafka(settings)
        unread = any("cannot read" in f.detail or "no leader" in f.detail for f in findings)
        return statuses(findings)["topics"] == "ok" and not unread and findings

    return await eventually(settled)


async def test_our_own_topics_pass_but_for_having_one_replica(settings):
    assert statuses(await create_topics(settings)) == {
        "kafka": "ok",
        "topics": "ok",
        "replication": "warn",
        "retention": "ok",
        "access": "ok",
    }


async def test_short_retention_and_compaction_are_found_and_longer_retention_is_not(settings):
    findings = await create_topics(
        settings,
        control={"retention.ms": "604800000"},
        blocks={"retention.ms": "-1"},
        clicks={"cleanup.policy": "compact"},
        impressions={"retention.ms": "60000"},
    )
    assert [(f.status, f.fix.split(".", 2)[2]) for f in about("retention", findings)] == [
        ("warn", "clicks --add-config cleanup.policy=delete"),
        ("fail", "control --add-config retention.ms=-1"),
        ("warn", "impressions --add-config retention.ms=86400000"),
    ]


async def test_topics_that_would_refuse_our_records_are_found(settings):
    findings = await create_topics(
        settings,
        control={"max.message.bytes": "100000"},
        blocks={"cleanup.policy": "compact"},
        pbest={"max.message.bytes": "1048588"},
    )
    assert [
        (f.status, f.detail.split(".", 1)[1].split(",")[0]) for f in about("retention", findings)
    ] == [
        ("fail", "blocks has cleanup.policy=compact"),
        ("fail", "control has max.message.bytes=100000"),
        ("warn", "pbest has max.message.bytes=1048588"),
    ]


async def test_it_passes_only_while_kafka_and_redis_hold_the_same_installation(settings, own_redis):
    async def data():
        [found] = about("data", (await examine(settings)).checks)
        return found.status, found.detail

    assert await data() == ("warn", "nothing is counted yet")
    async with ControlLog(settings) as control, Store(settings) as store:
        installation = await provision(control, store)
        assert await data() == ("ok", "0 events read")
        await store.shard(0).delete()
        await store.shard(0).create(empty_head(replace(installation, id="another")))
        assert "another Kafka" in (await data())[1]
    redis.Redis.from_url(own_redis.url).flushall()
    assert (await data())[0] == "fail"


async def test_a_control_topic_that_has_lost_records_passes_only_while_redis_has_a_copy(
    settings, own_redis
):
    async def data():
        [found] = about("data", await check_installation(settings))
        return found.status, found.detail.split(",")[0]

    async with ControlLog(settings) as control, Store(settings) as store:
        await provision(control, store)
    admin = AdminClient({"bootstrap.servers": settings.kafka})
    [done] = admin.delete_records([TopicPartition(control.partition.topic, 0, OFFSET_END)]).values()
    done.result()
    assert await data() == ("warn", "the control topic has lost records")
    redis.Redis.from_url(own_redis.url).flushall()
    assert await data() == ("fail", "the control topic has lost records")


async def test_a_wrong_mapping_and_too_few_block_partitions_fail_with_no_sample(settings):
    await create_topics(settings)
    wrong = settings.model_copy(update={"shards": 2, "clicks_map": "colour=red"})
    found = statuses((await examine(wrong)).checks)
    assert (found["topics"], found["parse"]) == ("fail", "fail")


async def test_a_schema_registry_that_is_down_fails_with_no_sample():
    settings = fresh_settings(NOWHERE, f"redis://{NOWHERE}", schema_registry=f"http://{NOWHERE}")
    [found] = about("parse", (await examine(settings)).checks)
    assert found.status == "fail" and f"Schema Registry at http://{NOWHERE}" in found.detail


@pytest.mark.parametrize(
    "answer", [b"HTTP/1.1 400 Bad\r\n\r\n", b"\0\0\0\6\0\0\0\1\0\0", b":1\r\n" * 9, b"*0\r\n" * 9]
)
async def test_no_answer_from_a_server_crashes_it(answer):
    async def reply(reader, writer):
        await reader.read(4096)
        writer.write(answer)
        writer.close()

    async with await asyncio.start_server(reply, HOST, 0) as server:
        address = f"{HOST}:{server.sockets[0].getsockname()[1]}"
        found = statuses((await examine(fresh_settings(address, f"redis://{address}"))).checks)
    assert (found["kafka"], found["redis"]) == ("fail", "fail")


async def test_a_misspelt_input_topic_fails_and_is_not_created(settings):
    settings = settings.model_copy(update={"clicks_topic": f"{settings.prefix}.clcks"})
    named, ours = about("topics", await check_kafka(settings))
    assert (named.status, named.detail) == ("fail", f"not found: {settings.clicks_topic}")
    assert ours.status == "warn"
    async with open_cluster(settings) as cluster:
        assert not any(
            name.startswith(settings.prefix) for name in await cluster.admin.list_topics()
        )


@pytest.mark.parametrize(
    ("leader", "in_sync", "min_in_sync", "expected"),
    [
        (1, [1, 2, 3], "2", []),
        (1, [1, 2], "2", ["warn: replicas out of sync in t"]),
        (
            1,
            [1],
            "2",
            ["fail: too few replicas in sync to write to t", "warn: replicas out of sync in t"],
        ),
        (1, [1, 2, 3], "1", ["warn: one copy can acknowledge a write to t"]),
        (-1, [1, 2, 3], "2", ["fail: partitions with no leader in t"]),
    ],
)
def test_three_replicas_are_judged_by_their_state(leader, in_sync, min_in_sync, expected):
    partition = {"leader": leader, "replicas": [1, 2, 3], "isr": in_sync}
    findings = replication([Topic("t", [partition], {"min.insync.replicas": min_in_sync})], 3)
    assert [f"{found.status}: {found.detail}" for found in findings] == expected


async def test_the_memory_broker_passes_with_a_warning():
    with memory_broker() as bootstrap:
        settings = fresh_settings(bootstrap, f"redis://{NOWHERE}")
        async with open_cluster(settings) as cluster:
            await cluster.create(Topics(settings).plan(1))
        found = statuses(await check_kafka(settings))
    assert (found["kafka"], found["retention"]) == ("ok", "warn")


@pytest.mark.parametrize(
    ("config", "check", "status"),
    [
        ({}, "eviction", "ok"),
        ({"maxmemory-policy": "volatile-lru"}, "eviction", "ok"),
        ({"maxmemory-policy": "allkeys-lru"}, "eviction", "fail"),
        ({"min-replicas-to-write": 1}, "writes", "fail"),
        ({}, "persistence", "warn"),
        ({"appendonly": "yes"}, "persistence", "ok"),
        ({"maxmemory": "1gb"}, "memory", "ok"),
        ({"maxmemory": "1"}, "memory", "fail"),
        ({"cluster-enabled": "yes"}, "redis", "fail"),
        ({"replicaof": NOWHERE.replace(":", " ")}, "redis", "fail"),
    ],
)
async def test_redis_is_judged_by_its_settings_and_left_empty(tmp_path, config, check, status):
    with RedisServer(tmp_path, config=config) as server:
        [found] = about(check, await check_redis(fresh_settings(NOWHERE, server.url)))
        assert redis.Redis.from_url(server.url).dbsize() == 0
    assert found.status == status
    assert bool(found.fix) == (status != "ok")


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("-info", {"eviction": "warn", "memory": "warn", "writes": "ok"}),
        ("-eval", {"writes": "fail"}),
    ],
)
async def test_a_forbidden_command_fails_only_if_a_worker_needs_it(own_redis, command, expected):
    redis.Redis.from_url(own_redis.url).execute_command("ACL", "SETUSER", "default", command)
    found = statuses(await check_redis(fresh_settings(NOWHERE, own_redis.url)))
    assert expected.items() <= found.items()


async def test_a_cluster_is_checked_node_by_node(tmp_path):
    with RedisServer(
        tmp_path, config={"cluster-enabled": "yes", "cluster-announce-ip": HOST}
    ) as node:
        client = redis.Redis.from_url(node.url)
        client.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        findings = await check_redis(fresh_settings(NOWHERE, node.url, redis_cluster=True))
    [found] = about("eviction", findings)
    assert found.detail == f"{HOST}:{node.port}: maxmemory-policy is noeviction"


def test_both_outages_are_reported_together_with_exit_code_1():
    flags = [f"--kafka={NOWHERE}", f"--redis=redis://{NOWHERE}"]
    done = CliRunner().invoke(doctor, [*flags, "--json"])
    assert done.exit_code == 1
    checks = json.loads(done.stdout)["checks"]
    assert [(c["check"], c["status"]) for c in checks] == [("kafka", "fail"), ("redis", "fail")]
    assert CliRunner().invoke(doctor, flags).stdout.count("Fix: ") == 2


async def test_a_sample_gives_parse_and_join_rates_and_shows_names_as_text(settings):
    settings = settings.model_copy(update={"impressions_map": "decision_id=req.id,arm=model"})
    topics = Topics(settings)
    await create_topics(settings)
    arm = "[red]a\x1b[2J"
    shown = [{"req": {"id": n}, "model": arm, "experiment": "home"} for n in range(6)]
    records = [
        *((topics.impressions, event) for event in [*shown, {"model": arm}, {"model": arm}]),
        *((topics.clicks, {"decision_id": n}) for n in (1, 99)),
    ]
    async with started(new_producer(settings)) as producer:
        await send_all(producer, (Message(to, json.dumps(event).encode()) for to, event in records))

    def run(*flags):
        env = settings.environ() | {"COLUMNS": "200"}
        return CliRunner().invoke(doctor, ["--sample=100", *flags], env=env, color=True).stdout

    sample = json.loads(await asyncio.to_thread(run, "--json"))["sample"]
    assert (sample["parse_rate"], sample["join_rate"]) == (0.8, 0.5)
    text = await asyncio.to_thread(run)
    assert "80.0% parse: 6 impressions, 2 clicks, 2 rejected" in text
    assert "50.0% of 2 clicks" in text
    assert "[red]a" in text
    assert "\x1b[2J" not in text
