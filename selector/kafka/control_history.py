"""An experiment's past revisions, read from the control topic when they are asked for."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

from aiokafka import ConsumerRecord, errors

from selector.experiments.experiment import Experiment
from selector.kafka.clients import REQUEST_TIMEOUT_S, kafka_errors, new_consumer, started
from selector.kafka.control import ControlLog
from selector.kafka.control_records import Change, Edit, Entry, decode

_FETCH_BYTES = 128 * 1024  # One batch, since the next revision may lie far ahead.
_SEEK_PAST = 200  # Records of others. Fewer are quicker to read through than to seek past.


def oldest_revision(control: ControlLog, experiment: Experiment) -> int:
    """1, unless the topic has lost records. `experiment` is the log's newest revision."""
    return experiment.revision - len(control.offsets[experiment.number]) + 1


async def read_history(
    control: ControlLog, experiment: Experiment, first: int, last: int
) -> AsyncGenerator[Entry]:
    """Revisions `first` to `last`, but for any that the topic has lost."""
    oldest, before = oldest_revision(control, experiment), None
    # A format 1 record is described by comparing it with the one before.
    start, end = max(first - 1 - oldest, 0), max(last + 1 - oldest, 0)
    async with aclosing(_read(control, control.offsets[experiment.number][start:end])) as records:
        async for each in records:
            await asyncio.sleep(0)
            match record := decode(each):
                case Edit():
                    entry = record.entry
                case Change():
                    entry, before = record.entry(before), record.experiment
                case _:
                    continue
            if entry.revision >= first:
                yield entry


async def _read(control: ControlLog, offsets: Sequence[int]) -> AsyncGenerator[ConsumerRecord]:
    settings, partition = control.settings, control.partition
    consumer = new_consumer(settings, fetch_max_wait_ms=5, max_partition_fetch_bytes=_FETCH_BYTES)
    async with kafka_errors(settings, None), started(consumer):
        consumer.assign([partition])
        position = None
        for offset in offsets:
            if position is None or offset - position > _SEEK_PAST:
                consumer.seek(partition, offset)
            try:
                async with asyncio.timeout(REQUEST_TIMEOUT_S):
                    while (record := await consumer.getone()).offset < offset:
                        pass
            except errors.OffsetOutOfRangeError:
                position = None
            else:
                position = offset
                yield record
