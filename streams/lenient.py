"""Reads past a record whose header name is not UTF-8.

Brokers accept such a record, and aiokafka then cannot read the batch that holds it. librdkafka can.
"""

import contextlib
from collections import defaultdict
from collections.abc import Mapping

from aiokafka import TopicPartition

from selector.settings import Settings
from streams.packer import Record

_PATIENCE_S = 1


def read_leniently(
    settings: Settings, starts: Mapping[TopicPartition, int], most: int
) -> dict[TopicPartition, list[Record]]:
    import confluent_kafka

    fetched = defaultdict(list)
    with contextlib.closing(confluent_kafka.Consumer(_options(settings))) as consumer:
        consumer.assign(
            [confluent_kafka.TopicPartition(p.topic, p.partition, at) for p, at in starts.items()]
        )
        for message in consumer.consume(most, _PATIENCE_S):
            if not message.error():
                record = Record(message.offset() or 0, message.timestamp()[1], message.value())
                fetched[TopicPartition(message.topic(), message.partition())].append(record)
    return dict(fetched)


def _options(settings: Settings) -> dict[str, str]:
    password = settings.kafka_password
    options = {
        "bootstrap.servers": settings.kafka,
        "group.id": f"{settings.prefix}.intake",  # It is required, but not joined.
        "enable.auto.commit": "false",
        "auto.offset.reset": "error",
        "isolation.level": "read_committed",
        "log_level": "2",
        "security.protocol": settings.kafka_security,
        "ssl.ca.location": settings.kafka_ca_file,
        "ssl.certificate.location": settings.kafka_cert_file,
        "ssl.key.location": settings.kafka_key_file,
        "sasl.mechanism": settings.kafka_sasl_mechanism,
        "sasl.username": settings.kafka_username,
        "sasl.password": password and password.get_secret_value(),
    }
    return {name: str(value) for name, value in options.items() if value}
