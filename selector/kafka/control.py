"""The control topic: every change to an experiment or template, in an order that all readers share.

A change takes effect only if its revision is the next one (optimistic concurrency), so of two
racing changes all keep the same one. Changes that wait together are written as one (group commit).
"""

import asyncio
import time
import uuid
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple, Self

from aiokafka import AIOKafkaProducer, ConsumerRecord, TopicPartition

from selector.errors import AdpickError, StaleRevision, TooLarge, Unavailable
from selector.experiments.experiment import Experiment
from selector.experiments.templates import Template, adopted, lacks
from selector.kafka import control_records as records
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
from selector.kafka.control_records import SERVICE, Edit, Mark, TemplateEdit
from selector.kafka.control_records import Installation as Installation
from selector.kafka.control_restore import restore
from selector.kafka.control_state import ControlState
from selector.kafka.topics import Topics
from selector.limits import MAX_TEMPLATES
from selector.settings import Settings

_TIMEOUT_S = 8  # Under the Kafka clients' request timeout, so a caller is answered before it.
_GROUP = 1000  # Changes in one commit.
_RECORDS_PER_TURN = 100  # A few milliseconds of reading, and then selects run.


class _Proposal(NamedTuple):
    key: Hashable  # What it changes.
    propose: Callable[[], Any]  # Gives a record to write, or else the result.
    result: asyncio.Future[Any]


class ControlLog(ControlState):
    def __init__(
        self, settings: Settings, on_change: Callable[[list[Experiment]], object] | None = None
    ) -> None:
        super().__init__()
        self.settings = settings
        self.partition = TopicPartition(Topics(settings).control, 0)
        self._on_change = on_change
        self._clients: tuple[Cluster, AIOKafkaProducer] | None = None
        self._fault: str | None = None
        self._moved = asyncio.Condition()
        self._waiting: deque[_Proposal] = deque()
        self._written: dict[str, _Proposal] = {}  # By the record's id, until it takes effect.
        self._writer: asyncio.Task[None] | None = None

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
        async with kafka_errors(self.settings, _TIMEOUT_S):
            cluster, _ = await self._connected()
            await self._reach((await cluster.ends([self.partition]))[self.partition])

    async def installation(self) -> Installation:
        if self.installed is None:
            await self.catch_up()
        if self.installed is None:
            new = Installation(id=uuid.uuid4().hex, shards=self.settings.shards)
            await self._append([records.encode(new)])
        assert self.installed is not None
        return self.installed

    async def mark(self, name: str, value: int) -> None:
        await self._append([records.encode(Mark(name=name, value=value))])

    async def change(
        self,
        name: str,
        action: str,
        edit: Callable[[Experiment | None], Experiment],
        if_revision: int | None = None,
        *,
        actor: str = SERVICE,
        reason: str | None = None,
        dry_run: bool = False,
    ) -> Experiment:
        """Stores `edit` of the newest revision. If another writer gets in first, edits again."""

        def propose() -> Edit | Experiment:
            current = self.experiments.get(name)
            number, revision = (current.number, current.revision) if current else (0, 0)
            if if_revision not in (None, revision):
                raise StaleRevision(f"{name} is at revision {revision}, not {if_revision}")
            edited = edit(current)
            if edited == current:
                return edited
            if edited.number not in (0, number) and (current or if_revision):
                raise StaleRevision(f"{name} has been deleted since it was read")
            if current is None:
                self.check_room(edited)
            record = Edit.between(current, edited, action, actor, reason)
            if dry_run:
                records.encode(record)  # It has checks of its own.
            return edited if dry_run else record

        result: Experiment = await self._commit(name, propose)
        return result

    def preview(self, name: str, arms: Iterable[str]) -> Experiment | None:
        """What `adopt` would give. Nothing is written."""
        if (template := self.template_for(name)) is None:
            return None
        return self._adopted(template, name, list(arms))

    async def adopt(
        self, name: str, arms: Iterable[str], actor: str = SERVICE
    ) -> Experiment | None:
        """Creates the experiment and the arms that it lacks, if a template matches its name."""
        template, current, names = self.template_for(name), self.experiments.get(name), list(arms)
        if template is None or not (current or names):
            return None
        if not lacks(current, names):
            return current
        self._adopted(template, name, names)  # A refusal costs Kafka nothing.

        def edit(_: Experiment | None) -> Experiment:
            if (experiment := self._adopted(template, name, names)) is None:
                raise Unavailable(f"{name!r} was deleted just now")
            return experiment

        return await self.change(name, "adopt", edit, actor=actor)

    def _adopted(self, template: Template, name: str, arms: list[str]) -> Experiment | None:
        current = self.experiments.get(name)
        if not (current or arms):
            return None
        experiment = adopted(template, current, name, arms, time.time())
        if current is None:
            self.check_room(experiment)
        return experiment

    async def change_template(
        self, name: str, edit: Callable[[Template | None], Template | None], dry_run: bool = False
    ) -> Template | None:
        """Like `change`. An edit that gives None deletes the template."""

        def propose() -> TemplateEdit | Template | None:
            current = self.templates.get(name)
            if (edited := edit(current)) == current:
                return current
            if current is None and len(self.templates) >= MAX_TEMPLATES:
                raise TooLarge(f"an installation holds at most {MAX_TEMPLATES:,} templates")
            after = current.revision if current else 0
            return edited if dry_run else TemplateEdit(name=name, after=after, template=edited)

        result: Template | None = await self._commit((name,), propose)
        return result

    def _commit(self, key: Hashable, propose: Callable[[], Any]) -> asyncio.Future[Any]:
        result = asyncio.get_running_loop().create_future()
        self._waiting.append(_Proposal(key, propose, result))
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._write())
        return result

    async def _write(self) -> None:
        while waiting := self._waiting:
            group = [waiting.popleft() for _ in range(min(len(waiting), _GROUP))]
            try:
                await self.catch_up()
                if values := await self._propose(group):
                    await self._append(values)
            except Exception as error:
                for proposal in (*group, *waiting):
                    if not proposal.result.done():
                        proposal.result.set_exception(error)
            self._written.clear()
            self._waiting = deque(each for each in (*group, *waiting) if not each.result.done())

    async def _propose(self, group: list[_Proposal]) -> list[bytes]:
        """One record for each key. Any other change to it waits for the next commit."""
        values: dict[Hashable, bytes] = {}
        for proposal in group:
            await asyncio.sleep(0)
            if proposal.key in values or proposal.result.done():
                continue
            try:
                outcome = proposal.propose()
                if isinstance(outcome, Edit | TemplateEdit):
                    values[proposal.key] = records.encode(outcome)
                    self._written[outcome.id] = proposal
                else:
                    proposal.result.set_result(outcome)
            except Exception as error:
                proposal.result.set_exception(error)
        return list(values.values())

    async def _append(self, values: list[bytes]) -> None:
        async with kafka_errors(self.settings, _TIMEOUT_S):
            _, producer = await self._connected()
            topic = self.partition.topic
            acks = [await producer.send(topic, value, partition=0) for value in values]
            offsets = [sent.offset for sent in await asyncio.gather(*acks)]
            await self._reach(max(offsets, default=-1) + 1)

    async def _connected(self) -> tuple[Cluster, AIOKafkaProducer]:
        async with self._moved:
            await self._moved.wait_for(lambda: self._clients or self._fault)
        if self._clients is None:
            raise Unavailable(str(self._fault))
        return self._clients

    async def _reach(self, offset: int) -> None:
        async with self._moved:
            await self._moved.wait_for(lambda: self.position >= offset or self._fault)
        if self.position < offset:
            raise Unavailable(str(self._fault))

    async def _wake(self) -> None:
        async with self._moved:
            self._moved.notify_all()

    async def _follow_until_fault(self) -> None:
        try:
            await self._read()
        except (AdpickError, *KAFKA_FAULTS) as error:
            known = isinstance(error, AdpickError)
            self._fault = str(error) if known else describe_fault(self.settings, error)
            raise
        finally:
            self._clients = None
            await self._wake()

    async def _read(self) -> None:
        settings = self.settings
        async with (
            open_cluster(settings) as cluster,
            started(new_producer(settings)) as producer,
            started(new_consumer(settings, fetch_max_wait_ms=500)) as consumer,
        ):
            await cluster.create(Topics(settings).plan(settings.shards))
            if self.position < (await cluster.starts([self.partition]))[self.partition]:
                await restore(self, cluster, self.partition)
                self._tell(0)
            await self._check_intact(cluster)
            consumer.assign([self.partition])
            consumer.seek(self.partition, self.position)
            self._clients, self._fault = (cluster, producer), None
            while True:
                await self._wake()
                fetched = await consumer.getmany(timeout_ms=5000, max_records=_RECORDS_PER_TURN)
                if self.partition in fetched:
                    self._take(fetched[self.partition])
                    await asyncio.sleep(0)
                else:
                    await self._check_intact(cluster)  # A dead broker looks like an idle topic.

    async def _check_intact(self, cluster: Cluster) -> None:
        partition = self.partition
        await cluster.partition_counts([partition.topic])
        start = (await cluster.starts([partition]))[partition]
        if not start <= self.position <= (await cluster.ends([partition]))[partition]:
            raise Unavailable(
                f"the topic {partition.topic} has lost records. If it was deleted, stop everything "
                "and run `adpick restore`, or start again under a new ADPICK_PREFIX."
            )

    def _take(self, fetched: list[ConsumerRecord]) -> None:
        known = self.count
        for each in fetched:
            record = records.decode(each)
            if record and self.apply(record, each.offset):
                self._answer(record)
            self.position = each.offset + 1
        self._tell(known)

    def _tell(self, known: int) -> None:
        if self._on_change and (changed := self.changed_since(known)):
            self._on_change(changed)

    def _answer(self, record: records.Record) -> None:
        """Gives a change that took effect its result, if this process proposed it."""
        proposal = self._written.get(getattr(record, "id", ""))
        if proposal and not proposal.result.done():
            if isinstance(record, Edit):
                result = self.experiments.get(record.name) or self.deleted[record.number]
                proposal.result.set_result(result)
            elif isinstance(record, TemplateEdit):
                proposal.result.set_result(self.templates.get(record.name))
