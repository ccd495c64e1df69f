"""Has a consumer hand out records as aiokafka's C parser makes them.

aiokafka copies each into a `ConsumerRecord`, in Python. That is a quarter of all that an event
costs the worker, and intake reads only what both have: the offset, the time and the value. This
rests on aiokafka's internals, which is one reason why its version is bounded.
"""

from collections import OrderedDict
from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.consumer.fetcher import FetchResult, PartitionRecords


def hand_out_bare_records(consumer: AIOKafkaConsumer) -> None:
    """Call it once the consumer has started."""
    consumer._fetcher._records = _Results(consumer._fetcher._records)


class _BareRecords(PartitionRecords):  # type: ignore[misc]
    def __iter__(self) -> Any:
        return self._records_iterator

    def _consumer_record(self, tp: TopicPartition, record: Any) -> Any:
        return record


class _Results(OrderedDict[TopicPartition, Any]):
    """Where the fetcher puts each partition's reply, of which it has not yet parsed a record."""

    def __setitem__(self, partition: TopicPartition, result: Any) -> None:
        if isinstance(result, FetchResult):
            result._partition_records.__class__ = _BareRecords
        super().__setitem__(partition, result)
