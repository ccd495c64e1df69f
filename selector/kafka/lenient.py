"""Reads past a record whose header name is not UTF-8.

Brokers accept such a record, and aiokafka then cannot read the batch that holds it. librdkafka can.
"""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

from aiokafka import ConsumerRecord, TopicPartition

from selector.kafka.clients import REQUEST_TIMEOUT_S, librdkafka_options
from selector.kafka.topics import Topics
from selector.settings import Settings

Fetched = dict[TopicPartition, list[ConsumerRecord]]

_GATHER_S = 1  # Each call opens a connection, so it waits to read many records on it.


async def read_leniently(
    settings: Settings,
    starts: Mapping[TopicPartition, int],
    most: int,
    seek: Callable[[TopicPartition, int], None],
) -> Fetched:
    """Stands in for a failed fetch, and then seeks the consumer past what it has read."""
    fetched = await asyncio.to_thread(_read, settings, starts, most)
    for partition, start in starts.items():
        seek(partition, fetched[partition][-1].offset + 1 if partition in fetched else start)
    return fetched


def _read(settings: Settings, starts: Mapping[TopicPartition, int], most: int) -> Fetched:
    import confluent_kafka

    with contextlib.closing(confluent_kafka.Consumer(_options(settings))) as consumer:
        consumer.assign(
            [confluent_kafka.TopicPartition(p.topic, p.partition, at) for p, at in starts.items()]
        )
        # The first waits for the connection too, which to a far broker takes several round trips.
        messages = consumer.consume(1, REQUEST_TIMEOUT_S) + consumer.consume(most - 1, _GATHER_S)
    fetched = defaultdict(list)
    for message in messages:
        if not message.error():
            partition = TopicPartition(message.topic(), message.partition())
            fetched[partition].append(
                ConsumerRecord(
                    *partition,
                    offset=message.offset(),
                    timestamp=message.timestamp()[1],
                    timestamp_type=0,
                    key=message.key(),
                    value=message.value(),
                    checksum=None,
                    serialized_key_size=-1,
                    serialized_value_size=-1,
                    headers=(),
                )
            )
    return dict(fetched)


def _options(settings: Settings) -> dict[str, Any]:
    return librdkafka_options(settings) | {
        "group.id": Topics(settings).intake_group,  # It is required, but not joined.
        "enable.auto.commit": "false",
        "auto.offset.reset": "error",
        "isolation.level": "read_committed",
        "log_level": "2",
    }
