"""Events as they really come: from any client, keyed or not, in any codec."""

import asyncio
import itertools
import json
import subprocess
from pathlib import Path

import pytest
from aiokafka import AIOKafkaProducer
from confluent_kafka import Producer

from selector.kafka.topics import Topics
from selector.local.java import java_command
from streams.sample import sample_inputs
from tests.support.programs import program
from tests.support.services import require_apache_kafka
from tests.support.waiting import wait_for

CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]
PER_CODEC = 40


def by_java(kafka, batches, folder):
    require_apache_kafka()
    lines = [f"{c}\t{t}\t{k or ''}\t{v}\n" for c, t, records in batches for k, v in records]
    (folder / "records").write_text("".join(lines), encoding="utf-8")
    source = Path(__file__).with_name("Publish.java")
    subprocess.run(java_command(str(source), kafka, str(folder / "records")), check=True)


def by_kcat(kafka, batches, folder):
    for codec, topic, records in batches:
        lines = "".join(f"{key}\t{value}\n" if key else f"{value}\n" for key, value in records)
        command = [program("kcat"), "-P", "-b", kafka, "-t", topic, "-K", "\t"]
        options = ["-X", f"compression.codec={codec}"]
        subprocess.run([*command, *options], input=lines.encode(), check=True)


def by_confluent_kafka(kafka, batches, folder):
    for codec, topic, records in batches:
        producer = Producer({"bootstrap.servers": kafka, "compression.type": codec})
        producer.list_topics(topic)
        for key, value in records:
            producer.produce(topic, value, key)
        assert producer.flush(60) == 0


def by_aiokafka(kafka, batches, folder):
    async def publish(codec, topic, records):
        options = {"compression_type": None if codec == "none" else codec, "linger_ms": 20}
        async with AIOKafkaProducer(bootstrap_servers=kafka, **options) as producer:
            for key, value in records:
                await producer.send(topic, value.encode(), key and key.encode())

    for batch in batches:
        asyncio.run(publish(*batch))


def totals(stack, name):
    [arm] = stack.http.get(f"/v1/experiments/{name}").json()["arms"]
    return arm["impressions"], arm["clicks"]


@pytest.mark.parametrize(
    ("shows", "clicks"),
    list(itertools.pairwise([by_java, by_kcat, by_aiokafka, by_confluent_kafka, by_java])),
)
def test_clicks_join_impressions_whoever_published_each(stack, name, tmp_path, shows, clicks):
    """The experiment is a moment old. Java and librdkafka partition a key differently."""
    topics = Topics(stack.settings)
    stack.http.put(f"/v1/experiments/{name}", json={"arms": ["模型"]}).raise_for_status()

    def batches(topic, **fields):
        for codec in CODECS:
            ids = [f"{name}-{codec}-{n}" for n in range(PER_CODEC)]
            values = [json.dumps({"decision_id": i, **fields}, ensure_ascii=False) for i in ids]
            keys = [each if n % 2 else None for n, each in enumerate(ids)]
            yield codec, topic, list(zip(keys, values, strict=True))

    shown = batches(topics.impressions, experiment=name, arm="模型", more={"a": [1]})
    shows(stack.settings.kafka, shown, tmp_path)
    clicks(stack.settings.kafka, batches(topics.clicks), tmp_path)
    wait_for(lambda: totals(stack, name) == (len(CODECS) * PER_CODEC,) * 2)


def test_aborted_transactions_and_tombstones_count_for_nothing(stack, name):
    topic = Topics(stack.settings).impressions
    stack.http.put(f"/v1/experiments/{name}", json={"arms": [7]}).raise_for_status()
    before = stack.http.get("/v1/accounting").json()
    producer = Producer({"bootstrap.servers": stack.settings.kafka, "transactional.id": topic})
    producer.init_transactions()
    for first, end in enumerate([producer.abort_transaction, producer.commit_transaction] * 2):
        producer.begin_transaction()
        producer.produce(topic, None, "key", partition=0)
        for n in range(10):
            event = {"decision_id": 2**70 + first * 10 + n, "experiment": name, "arm": 7}
            producer.produce(topic, json.dumps(event), partition=0)
        producer.flush()
        end()
    expected = before | {"read": before["read"] + 22, "counted": before["counted"] + 20}
    expected["ignored"] += 2
    wait_for(lambda: stack.http.get("/v1/accounting").json() == expected)
    assert totals(stack, name) == (20, 0)


def test_a_header_name_that_is_not_text_loses_no_event(stack, name):
    settings, topic = stack.settings, Topics(stack.settings).impressions
    stack.http.put(f"/v1/experiments/{name}", json={"arms": ["a"]}).raise_for_status()
    kcat = [program("kcat"), "-P", "-b", settings.kafka, "-t", topic]
    sends = [(0, b"plain=1"), (1, b"plain=1"), (0, b"\xff\xfe=1"), (0, b"plain=1")]
    for sent, (partition, header) in enumerate(sends, 1):
        events = [
            {"decision_id": f"{name}{sent}-{n}", "experiment": name, "arm": "a"} for n in range(50)
        ]
        lines = "\n".join(map(json.dumps, events)).encode()
        subprocess.run([*kcat, "-p", str(partition), "-H", header], input=lines, check=True)
        wait_for(lambda: totals(stack, name) == (50 * sent, 0))  # noqa: B023
    # `doctor --sample` and `evaluate` read the topics in this way, which drops no copies.
    assert asyncio.run(sample_inputs(settings, 10**6)).arms[name] == {"a": 200}
