"""What a release stored must open in every later one. Never regenerate a released format's files.

format_1/ is what commit 85bcafa stored under the prefix `released`, with two shards: its Redis, its
control, blocks and dead-letter topics, a snapshot file, and what its server answered. It holds

- home: clicks, with a holdout, a retired arm and an excluded span;
- shop: values, with a pin, and a click that waits for its impression;
- banner: two features;
- won: a verdict; gone: archived.

The last five impressions of each are open and not clicked.
"""

import asyncio
import gzip
import json
from base64 import b64decode
from pathlib import Path

import httpx
import pytest
from confluent_kafka.admin import AdminClient, NewTopic
from redis import Redis

from selector.kafka.clients import Message
from selector.kafka.publisher import Publisher
from selector.kafka.topics import Topics
from selector.local.adpick import Server
from selector.local.ports import free_port
from tests.support.calls import counts, report, served
from tests.support.commands import adpick
from tests.support.services import fresh_settings
from tests.support.stack import running_stack
from tests.support.topics import publish
from tests.support.waiting import wait_for

FOLDER = Path(__file__).with_name("format_1")
TOPICS, REDIS, ANSWERS = (
    json.loads(gzip.decompress((FOLDER / f"{name}.json.gz").read_bytes()))
    for name in ("topics", "redis", "answers")
)
THEN = ANSWERS["at"]
NAMES = ["home", "shop", "banner", "won", "gone"]


@pytest.fixture
def settings(apache_kafka, redis_url):
    """An installation whose topics hold what the release wrote, and whose Redis is empty."""
    settings = fresh_settings(apache_kafka, redis_url, shards=2, grace_s=7200)
    admin = AdminClient({"bootstrap.servers": apache_kafka})
    # Events stamped with the time of the release would be past any retention.
    inputs = [NewTopic(t, 2, config={"retention.ms": "-1"}) for t in Topics(settings).inputs]
    for created in admin.create_topics(inputs).values():
        created.result()

    async def restore():
        async with Publisher(settings) as publisher:
            await publisher.send(
                [
                    Message(f"{settings.prefix}.{topic}", b64decode(value), partition=partition)
                    for topic, records in TOPICS.items()
                    for partition, _, value in records
                ]
            )

    asyncio.run(restore())
    return settings


def restore_redis(settings):
    with Redis.from_url(settings.redis.get_secret_value()) as redis:
        for command, key, values in REDIS:
            key = key.replace("released", settings.prefix)
            redis.execute_command(command, key, *map(b64decode, values))


def released_counts(name):
    return {a["name"]: (a["impressions"], a["clicks"]) for a in ANSWERS[name]["report"]["arms"]}


def micros(report):
    return [arm["value"] and round(arm["value"] * 1e6) for arm in report["arms"]]


def assert_as_released(http):
    assert http.get("/v1/accounting").json() == ANSWERS["accounting"]
    for name in NAMES:
        path, then, now = f"/v1/experiments/{name}", ANSWERS[name], report(http, name)
        assert counts(http, name) == released_counts(name)
        assert micros(now) == micros(then["report"])
        for field in ("revision", "state", "winner", "verdict", "pinned", "exclusions"):
            assert now[field] == then["report"][field]
        assert [s["impressions"] for s in now["segments"]] == [
            s["impressions"] for s in then["report"]["segments"]
        ]
        history = http.get(f"{path}/history").json()["history"]
        for entry, released in zip(history, then["history"]["history"], strict=True):
            assert released.items() <= entry.items()
        if name != "home":
            assert http.get(f"{path}/bootstrap").json() == then["bootstrap"]
    held_out, then = report(http, "home")["holdout"], ANSWERS["home"]["report"]["holdout"]
    assert (held_out["impressions"], held_out["clicks"]) == (then["impressions"], then["clicks"])


def test_a_server_answers_from_it_as_the_release_did(settings, tmp_path):
    restore_redis(settings)
    with Server(settings, tmp_path) as server, httpx.Client(base_url=server.url) as http:
        assert_as_released(http)
        for name in NAMES:
            assert http.get(f"/v1/experiments/{name}/trend").json() == ANSWERS[name]["trend"]
        listed = http.get("/v1/experiments").json()["experiments"]
        assert [each["name"] for each in listed] == sorted(NAMES)
        assert served(http, "shop") == {"b": 1}
        assert served(http, "won")["b"] >= 0.99


def test_its_blocks_rebuild_the_same_counts(settings, tmp_path):
    assert "The counts are complete" in adpick(settings, "rebuild")
    with Server(settings, tmp_path) as server, httpx.Client(base_url=server.url) as http:
        assert_as_released(http)


def test_a_worker_goes_on_counting_where_the_release_stopped(settings, tmp_path):
    restore_redis(settings)
    impressions = [
        {"decision_id": "waiting", "experiment": "shop", "arm": "a"},
        {"decision_id": "shop-0", "experiment": "shop", "arm": "a"},  # A copy.
        {"decision_id": "new", "experiment": "banner", "arm": "b", "context": {"device": "tv"}},
    ]
    clicks = [
        {"decision_id": "shop-399", "value": 2},
        {"decision_id": "banner-399"},
        {"decision_id": "banner-399"},
        {"decision_id": "stray"},  # Its impression is a dead letter.
    ]
    topics = Topics(settings)
    publish(settings.kafka, topics.impressions, impressions, THEN)
    publish(settings.kafka, topics.clicks, clicks, THEN)

    with running_stack(settings, tmp_path) as stack:
        before = ANSWERS["accounting"]
        added = {"read": 7, "counted": 5, "duplicate": 2, "rejected": 1, "waiting": -1}
        expected = before | {outcome: before[outcome] + n for outcome, n in added.items()}
        wait_for(lambda: stack.http.get("/v1/accounting").json() == expected)
        shop, banner = report(stack.http, "shop"), report(stack.http, "banner")
        assert counts(stack.http, "home") == released_counts("home")
        assert stack.http.get("/v1/experiments/won/bootstrap").json() == ANSWERS["won"]["bootstrap"]
    with Redis.from_url(settings.redis.get_secret_value()) as redis:
        assert not redis.keys(f"{{{settings.prefix}:*}}:periods:*")

    for now, impressions, clicks in [(shop, 1, 2), (banner, 1, 1)]:
        then = ANSWERS[now["name"]]["report"]
        assert now["impressions"] - then["impressions"] == impressions
        assert now["clicks"] - then["clicks"] == clicks
    earned = [sum(arm["value"] for arm in r["arms"]) for r in (ANSWERS["shop"]["report"], shop)]
    assert earned[1] - earned[0] == pytest.approx(4.5 + 2)


def test_a_server_with_neither_kafka_nor_redis_serves_from_its_snapshot_file(tmp_path):
    nowhere = f"127.0.0.1:{free_port()}"
    settings = fresh_settings(nowhere, f"redis://{nowhere}", prefix="released")
    copy = tmp_path / "snapshot.json"
    copy.write_bytes((FOLDER / "snapshot.json").read_bytes())
    server = Server(settings, tmp_path, args=["--snapshot-file", str(copy)])
    with server, httpx.Client(base_url=server.url) as http:
        for name in NAMES:
            policy, then = (
                http.get(f"/v1/experiments/{name}/policy").json(),
                ANSWERS[name]["policy"],
            )
            for field in ("revision", "archived", "pinned", "rates", "models"):
                assert policy[field] == then[field]
        assert served(http, "shop") == {"b": 1}
