"""The control topic: every revision of every experiment, in one order that all readers share.

A change carries the whole experiment as it should be afterwards. It takes effect only if its
revision is the next one (optimistic concurrency), so of two racing changes all keep the same one.
"""

import asyncio
import time
import uuid
from collections import defaultdict
from collections.abc import Callable
from typing import Self

import msgspec
import structlog
from aiokafka import AIOKafkaProducer, ConsumerRecord, TopicPartition
from msgspec import Struct
from msgspec.structs import replace

from selector.errors import AdpickError, StaleRevision, TooLarge, Unavailable
from selector.experiments.experiment import Experiment
from selector.kafka.admin import Cluster, open_cluster
from selector.kafka.clients import (
    KAFKA_FAULTS,
    describe_fault,
    kafka_errors,
    new_consumer,
    new_producer,
    retry_forever,
    started,
)
from selector.kafka.topics import Topics
from selector.limits import MAX_DEFINITION_BYTES, MAX_EXPERIMENTS
from selector.settings import Settings

FORMAT = 1
_TIMEOUT_S = 8  # Under the Kafka clients' request timeout, so a caller is answered before it.

log = structlog.get_logger()


class _Record(Struct, tag_field="type", tag=str.lower, kw_only=True):
    format: int = FORMAT


class Installation(_Record):
    """The first on the topic wins. Redis holds its id too, so another's Redis is noticed."""

    id: str
    shards: int


class Change(_Record):
    action: str
    at: float
    experiment: Experiment


class Mark(_Record):
    """A named number that must survive the loss of Redis. The highest value wins."""

    name: str
    value: int


class _Versioned(Struct):
    format: int


_versions = msgspec.json.Decoder(_Versioned)
_records: msgspec.json.Decoder[Installation | Change | Mark] = msgspec.json.Decoder(
    Installation | Change | Mark
)


class ControlLog:
    def __init__(
        self, settings: Settings, on_change: Callable[[list[Experiment]], object] | None = None
    ) -> None:
        self.experiments: dict[str, Experiment] = {}
        self.numbered: dict[int, Experiment] = {}
        self.changes: list[Change] = []  # Those that took effect, oldest first.
        self.marks: dict[str, int] = {}
        self._installation: Installation | None = None
        self._histories: dict[str, list[Change]] = defaultdict(list)
        self._settings = settings
        self._partition = TopicPartition(Topics(settings).control, 0)
        self._on_change = on_change
        self._position = 0
        self._clients: tuple[Cluster, AIOKafkaProducer] | None = None
        self._fault: str | None = None
        self._moved = asyncio.Condition()
        self._locks: dict[int, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def __aenter__(self) -> Self:
        self._follower = asyncio.create_task(self.follow())
        try:
            await self.catch_up()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self._follower.cancel()
        await asyncio.gather(self._follower, return_exceptions=True)

    async def follow(self) -> None:
        """Reads for ever, through outages. Raises `AdpickError` on what only a person can fix."""
        await retry_forever("control", self._follow_until_fault, *KAFKA_FAULTS)

    async def catch_up(self) -> None:
        """Returns once every change made before the call has been read."""
        async with kafka_errors(self._settings, _TIMEOUT_S):
            cluster, _ = await self._connected()
            await self._reach((await cluster.ends([self._partition]))[self._partition])

    async def installation(self) -> Installation:
        if self._installation is None:
            await self.catch_up()
        if self._installation is None:
            await self._append(Installation(id=uuid.uuid4().hex, shards=self._settings.shards))
        assert self._installation is not None
        return self._installation

    async def mark(self, name: str, value: int) -> None:
        await self._append(Mark(name=name, value=value))

    async def history(self, name: str) -> list[Change]:
        await self.catch_up()
        return list(self._histories.get(name, ()))

    def changed_since(self, count: int) -> list[Experiment]:
        """The newest revision of each experiment that has changed after the first `count`."""
        return [*{each.experiment.name: each.experiment for each in self.changes[count:]}.values()]

    def before(self, change: Change) -> Experiment | None:
        history, revision = self._histories[change.experiment.name], change.experiment.revision
        return history[revision - 2].experiment if revision > 1 else None

    async def change(
        self,
        name: str,
        action: str,
        edit: Callable[[Experiment | None], Experiment],
        if_revision: int | None = None,
    ) -> Experiment:
        """Stores `edit` of the newest revision. If another writer gets in first, edits again."""
        # Striped locks keep this process from racing itself.
        async with self._locks[hash(name) % 256]:
            while True:
                await self.catch_up()
                current = self.experiments.get(name)
                revision = current.revision if current else 0
                if if_revision not in (None, revision):
                    raise StaleRevision(f"{name} is at revision {revision}, not {if_revision}")
                edited = edit(current)
                if edited == current:
                    return edited
                if current is None and len(self.experiments) >= MAX_EXPERIMENTS:
                    raise TooLarge(f"an installation holds at most {MAX_EXPERIMENTS:,} experiments")
                proposed = replace(edited, revision=revision + 1)
                change = Change(action=action, at=time.time(), experiment=proposed)
                await self._append(change)
                kept = self._histories[name][revision]
                if (kept.at, kept.action) == (change.at, change.action):
                    return kept.experiment

    async def _append(self, record: _Record) -> None:
        value = msgspec.json.encode(record)
        if len(value) > MAX_DEFINITION_BYTES:
            raise TooLarge(f"an experiment is at most {MAX_DEFINITION_BYTES:,} bytes")
        try:
            _records.decode(value)  # What cannot be read back must never reach the topic.
        except (msgspec.DecodeError, RecursionError) as error:
            raise AdpickError(f"the experiment is not valid: {error}") from None
        async with kafka_errors(self._settings, _TIMEOUT_S):
            _, producer = await self._connected()
            sent = await producer.send_and_wait(self._partition.topic, value, partition=0)
            await self._reach(sent.offset + 1)

    async def _connected(self) -> tuple[Cluster, AIOKafkaProducer]:
        async with self._moved:
            await self._moved.wait_for(lambda: self._clients or self._fault)
        if self._clients is None:
            raise Unavailable(str(self._fault))
        return self._clients

    async def _reach(self, offset: int) -> None:
        async with self._moved:
            await self._moved.wait_for(lambda: self._position >= offset or self._fault)
        if self._position < offset:
            raise Unavailable(str(self._fault))

    async def _wake(self) -> None:
        async with self._moved:
            self._moved.notify_all()

    async def _follow_until_fault(self) -> None:
        try:
            await self._read()
        except (AdpickError, *KAFKA_FAULTS) as error:
            known = isinstance(error, AdpickError)
            self._fault = str(error) if known else describe_fault(self._settings, error)
            raise
        finally:
            self._clients = None
            await self._wake()

    async def _read(self) -> None:
        settings = self._settings
        async with (
            open_cluster(settings) as cluster,
            started(new_producer(settings)) as producer,
            started(new_consumer(settings, fetch_max_wait_ms=500)) as consumer,
        ):
            await cluster.create(Topics(settings).plan(settings.shards))
            await self._check_intact(cluster)
            consumer.assign([self._partition])
            consumer.seek(self._partition, self._position)
            self._clients, self._fault = (cluster, producer), None
            while True:
                await self._wake()
                fetched = await consumer.getmany(timeout_ms=5000)
                if records := fetched.get(self._partition):
                    self._take(records)
                else:
                    await self._check_intact(cluster)  # A dead broker looks like an idle topic.

    async def _check_intact(self, cluster: Cluster) -> None:
        partition = self._partition
        await cluster.partition_counts([partition.topic])
        start = (await cluster.starts([partition]))[partition]
        if not start <= self._position <= (await cluster.ends([partition]))[partition]:
            raise Unavailable(
                f"the topic {partition.topic} has lost records. It must be kept for ever "
                "(retention.ms=-1): restore it, or start again under a new ADPICK_PREFIX."
            )

    def _take(self, records: list[ConsumerRecord]) -> None:
        known = len(self.changes)
        for record in records:
            match _decode(record):
                case Installation() as installation:
                    self._installation = self._installation or installation
                case Mark(name=name, value=value):
                    self.marks[name] = max(value, self.marks.get(name, value))
                case Change() as change:
                    self._apply(change)
            self._position = record.offset + 1
        if self._on_change and (changed := self.changed_since(known)):
            self._on_change(changed)

    def _apply(self, change: Change) -> None:
        name = change.experiment.name
        history = self._histories[name]
        if change.experiment.revision != len(history) + 1:
            return
        number = self.experiments[name].number if history else len(self.experiments) + 1
        change.experiment = replace(change.experiment, number=number, changed_at=change.at)
        self.experiments[name] = self.numbered[number] = change.experiment
        history.append(change)
        self.changes.append(change)


def _decode(record: ConsumerRecord) -> _Record | None:
    try:
        if _versions.decode(record.value or b"").format > FORMAT:
            raise AdpickError(f"{record.topic} was written by a newer adpick: upgrade this one")
        return _records.decode(record.value)
    except (ValueError, RecursionError) as error:
        log.warning("skipped a foreign control record", offset=record.offset, cause=str(error))
        return None
