"""A first try-out on a topic that the team already has, in their own format."""

import contextlib
import shlex
import time
from datetime import UTC, datetime

import httpx
import pytest
from confluent_kafka.admin import AdminClient, NewTopic
from redis import Redis

from selector.kafka.topics import Topics
from selector.local.adpick import Server, Worker
from tests.support.calls import counts
from tests.support.commands import adpick, adpick_json
from tests.support.services import fresh_settings
from tests.support.topics import TIMEOUT_S, publish, read_topic
from tests.support.waiting import wait_for
from tests.walkthroughs.team import HOUR_S

FORMAT = {
    "impressions_map": "decision_id=req.id+imp.id,experiment='home',arm=ext.model,unit=user.id",
    "impressions_filter": "type=view,req.test!=1",
    "clicks_map": "decision_id=request_id+imp_id",
    "clicks_filter": "type=click",
}
OTHER_TRAFFIC = 100  # Records in each batch.


def batch(label, model):
    """50 requests with two slots each, of which 10 are clicked."""
    for number in range(50):
        request = f"{label}-{number}"
        for slot in (1, 2):
            view = {"type": "view", "imp": [{"id": str(slot)}], "ext": {"model": model}}
            yield view | {"req": {"id": request}, "user": {"id": f"user-{number}"}}
        yield view | {"req": {"id": f"load-test-{number}", "test": 1}}
        yield {"type": "bid", "req": {"id": request}}
        if number % 5 == 0:
            yield {"type": "click", "request_id": request, "imp_id": 2}


@pytest.fixture
def admin(apache_kafka):
    return AdminClient({"bootstrap.servers": apache_kafka})


@pytest.fixture
def theirs(settings, admin):
    """Settings for their topic, which holds a batch from three hours ago and one from one."""
    topic, kafka = f"{settings.prefix}-ad-events", settings.kafka
    admin.create_topics([NewTopic(topic, 3)])[topic].result(TIMEOUT_S)
    publish(kafka, topic, batch("older", "a"), at=time.time() - 3 * HOUR_S)
    publish(kafka, topic, batch("newer", "b"), at=time.time() - HOUR_S)
    topics = {"impressions_topic": topic, "clicks_topic": topic}
    return fresh_settings(kafka, settings.redis, shards=1, **topics, **FORMAT)


@contextlib.contextmanager
def launched(settings, folder):
    """The experiment is made before the first worker starts, or its history would be rejected."""
    with (
        Server(settings, folder) as server,
        httpx.Client(base_url=server.url, timeout=60, trust_env=False) as http,
    ):
        definition = {"arms": ["a", "b", "c"], "control": "a", "mode": "observe"}
        http.put("/v1/experiments/home", json=definition).raise_for_status()
        with Worker(settings, folder):
            yield http


def test_a_sample_finds_a_wrong_mapping_and_writes_nothing(theirs, admin):
    def checks(**changed):
        found = adpick_json(theirs.model_copy(update=changed), "doctor", "--sample", 1000)
        return found["sample"], {each["check"]: each for each in found["checks"]}

    sample, _ = checks()
    assert (sample["parse_rate"], sample["join_rate"]) == (1, 1)
    assert sample["arms"] == {"home": {"a": 100, "b": 100}}
    assert sample["ignored"] == 2 * OTHER_TRAFFIC

    sample, found = checks(clicks_map="decision_id=request_id")
    assert sample["join_rate"] == 0 and "same decision_id" in found["join"]["fix"]
    wrong = {"impressions_map": FORMAT["impressions_map"].replace("ext.model", "model")}
    told = adpick(theirs.model_copy(update=wrong), "doctor", "--sample", 1000, "--json", fails=True)
    assert "no arm at model" in told

    groups = admin.list_consumer_groups().result(TIMEOUT_S).valid
    names = [*admin.list_topics(timeout=TIMEOUT_S).topics, *(group.group_id for group in groups)]
    assert [name for name in names if name.startswith(theirs.prefix)] == []
    with Redis.from_url(theirs.redis.get_secret_value()) as redis:
        assert redis.keys(f"*{theirs.prefix}*") == []
    assert checks()[0]["records"] == 2 * (110 + OTHER_TRAFFIC)


def test_their_history_counts_on_topics_made_as_printed_and_their_topic_is_left_alone(
    theirs, admin, tmp_path
):
    commands = [shlex.split(line, comments=True) for line in adpick(theirs, "topics").splitlines()]
    planned = [new_topic(command) for command in commands if command]
    ours = [topic for topic in planned if topic.topic != theirs.clicks_topic]
    for created in admin.create_topics(ours).values():
        created.result(TIMEOUT_S)

    with launched(theirs, tmp_path) as http:
        bad = [{"type": "view", "req": {"id": "no-slot"}}, b"\x01not JSON"]
        publish(theirs.kafka, theirs.clicks_topic, bad)
        decision = http.post("/v1/select", json={"experiment": "home"}).json()
        http.post("/v1/events", json={"impressions": [decision]}).raise_for_status()
        expected = {"counted": 221, "ignored": 2 * OTHER_TRAFFIC, "rejected": 2, "read": 423}
        wait_for(lambda: expected.items() <= http.get("/v1/accounting").json().items())
        assert counts(http, "home") == {"a": (101, 10), "b": (100, 10), "c": (0, 0)}
        letters = read_topic(theirs.kafka, Topics(theirs).dead_letters)

    messages = {each["reason"]: each["message"] for each in letters}
    assert messages.pop("invalid_json")
    assert list(messages.values()) == ["no decision_id at req.id+imp.id"]
    assert len(read_topic(theirs.kafka, Topics(theirs).own_impressions)) == 1
    existing = admin.list_topics(timeout=TIMEOUT_S).topics
    assert {name for name in existing if name.startswith(theirs.prefix)} == {t.topic for t in ours}


def new_topic(command):
    def values(flag):
        return [command[at + 1] for at, word in enumerate(command) if word == flag]

    config = dict(setting.split("=") for setting in values("--config"))
    return NewTopic(*values("--topic"), int(*values("--partitions")), config=config)


@pytest.mark.parametrize(("start", "b"), [("latest", (0, 0)), ("two hours ago", (100, 10))])
def test_the_first_start_begins_where_it_is_told(theirs, tmp_path, start, b):
    if start != "latest":
        start = datetime.fromtimestamp(time.time() - 2 * HOUR_S, UTC)
    with launched(theirs.model_copy(update={"start_from": start}), tmp_path) as http:
        publish(theirs.kafka, theirs.clicks_topic, batch("live", "c"))
        wait_for(lambda: counts(http, "home") == {"a": (0, 0), "b": b, "c": (100, 10)})


def test_a_shared_topic_without_filters_is_refused_before_anything_is_read(settings):
    flags = ["--impressions-topic", "events", "--clicks-topic", "events"]
    assert "ADPICK_CLICKS_FILTER" in adpick(settings, "worker", *flags, fails=True)
