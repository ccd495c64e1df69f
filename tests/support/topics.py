"""Writing and reading topics with another client than the one adpick uses."""

import contextlib
import json

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Producer, TopicPartition

TIMEOUT_S = 60


def publish(kafka, topic, records, at=None):
    """Returns once Kafka has them all. `at` is the records' own time, in epoch seconds."""
    failures = []
    producer = Producer(
        {
            "bootstrap.servers": kafka,
            "delivery.report.only.error": True,
            "on_delivery": lambda error, _: failures.append(error),
            "queue.buffering.max.messages": 0,
            "sticky.partitioning.linger.ms": 0,  # Every partition gets some.
        }
    )
    producer.list_topics(topic, TIMEOUT_S)  # Or else it looks for the topic only once a second.
    for record in records:
        value = record if isinstance(record, bytes) else json.dumps(record)
        producer.produce(topic, value, timestamp=round((at or 0) * 1000))
    assert not producer.flush(TIMEOUT_S) and not failures, failures


def read_topic(kafka, topic):
    """Every message that a topic holds now, parsed. It joins no group and commits nothing."""
    options = {
        "bootstrap.servers": kafka,
        "group.id": "unused",
        "enable.auto.commit": False,
        "enable.partition.eof": True,
        "fetch.wait.max.ms": 10,
    }
    messages = []
    with contextlib.closing(Consumer(options)) as consumer:
        unread = set(consumer.list_topics(topic, TIMEOUT_S).topics[topic].partitions)
        consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in unread])
        while unread:
            message = consumer.poll(TIMEOUT_S)
            if not message.error():
                messages.append(json.loads(message.value()))
                continue
            assert message.error().code() == KafkaError._PARTITION_EOF, message.error()
            unread.discard(message.partition())
    return messages
