"""An experiment's past revisions, read from the control topic when they are asked for."""

import asyncio
from collections.abc import AsyncIterator, Sequence

from aiokafka import ConsumerRecord, errors

from selector.experiments.experiment import Experiment
from selector.kafka.clients import REQUEST_TIMEOUT_S, kafka_errors, new_consumer, started
from selector.kafka.control import ControlLog
from selector.kafka.control_records import Change, Edit, Entry, decode

_FETCH_BYTES = 128 * 1024  # One batch, since the next revision may lie far ahead.
_SEEK_PAST = 200  # Records of others. Fewer are quicker to read through than to seek past.


async def read_history(
    control: ControlLog, experiment: Experiment, first: int, last: int
) -> list[Entry]:
    """Revisions `first` to `last`, but for any that the topic has lost."""
    offsets = control.offsets.get(experiment.number, ())
    current = control.numbered.get(experiment.number, experiment)
    oldest = current.revision - len(offsets) + 1
    # A format 1 record is described by comparing it with the one before.
    wanted = offsets[max(first - 1 - oldest, 0) : max(last + 1 - oldest, 0)]
    entries, before = [], None
    async for each in _read(control, wanted):
        match record := decode(each):
            case Edit():
                entries.append(record.entry)
            case Change():
                entries.append(record.entry(before))
                before = record.experiment
        await asyncio.sleep(0)
    return [entry for entry in entries if entry.revision >= first]


async def _read(control: ControlLog, offsets: Sequence[int]) -> AsyncIterator[ConsumerRecord]:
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
