"""A shard on the worker that owns it: the join in memory, kept in step with Redis."""

import asyncio
from collections.abc import Sequence
from functools import partial

import structlog
from aiokafka import ConsumerRecord
from msgspec.structs import replace

from selector.errors import AdpickError, Unavailable
from selector.kafka.clients import retry_forever
from selector.kafka.control import ControlLog
from selector.kafka.installation import check_owner
from selector.kafka.messages import DeadLetter
from selector.kafka.publisher import Publisher
from selector.store.shard import HeadMoved, ShardStore
from streams import blocks
from streams.aggregate.join import Join
from streams.aggregate.watermark import Watermarks
from streams.alerter import Alerter
from streams.blocks import BadBlock, Block, NewerBlock

_LETTERS_PER_SEND = 1000  # Each send has its own time limit, so a backlog always gets through.

log = structlog.get_logger()


class Shard:
    """Call `load` first. If `commit` raises, memory and Redis may differ: load a new one."""

    def __init__(
        self, store: ShardStore, control: ControlLog, publisher: Publisher, alerter: Alerter
    ) -> None:
        self._store, self._control = store, control
        self._publisher, self._alerter = publisher, alerter
        self._letters: list[DeadLetter] = []

    async def load(self, rebuilding: bool = False) -> None:
        self.head, stored, orphans = await self._store.progress(rebuilding)
        self.offset = self.head.offset  # Of the next block to apply.
        check_owner(self.head, await self._control.installation())
        counted = [number for number, _ in await self._store.changed(0)]
        await self._control.catch_up()  # Its rows may name experiments that we have not yet read.
        experiments, self._changes_seen = self._control.numbered, self._control.count
        highest = self._control.highest_number
        self._to_free = [n for n in counted if n not in experiments and n <= highest]
        if self.head.has_old_rows:
            self.head = await self._store.upgrade(self.head, experiments)
        self._join = Join(experiments, Watermarks.decode(stored), self.head.accounting, orphans)
        for name, state in self._join.states.items():
            async for segments in self._store.segments(name):
                state.restore(segments)
        if await self._store.head(rebuilding) != self.head:
            raise Unavailable(f"another owner wrote shard {self._store.number} during its load")

    async def apply(self, records: Sequence[ConsumerRecord], letters_from: int = 0) -> None:
        """In memory only. Blocks before `letters_from` have had their dead letters published."""
        for record in records:
            block = await self._decode(record)
            self._follow_changes()
            if block:
                letters = self._join.apply(block)
                self._letters += letters if record.offset >= letters_from else []
            self.offset = record.offset + 1
            await asyncio.sleep(0)  # A backlog must not hold up heartbeats and probes.

    async def commit(self, rebuilding: bool = False) -> dict[int, int]:
        """Returns the bytes added, by experiment. Dead letters go first, so no crash loses them."""
        update = self._join.drain()
        head = replace(
            self.head,
            offset=self.offset,
            watermark_ms=self._join.watermarks.watermark_ms,
            accounting=dict(self._join.accounting),
            rebuilding=rebuilding,
        )
        for start in range(0, len(self._letters), _LETTERS_PER_SEND):
            letters = self._letters[start : start + _LETTERS_PER_SEND]
            await retry_forever("letters", partial(self._publisher.dead_letters, letters))
        await retry_forever("commit", lambda: self._store.commit(self.head, head, update))
        self.head, self._letters = head, []
        await self._tidy_rows()
        return {number: rows.size for number, rows in update.rows.items()}

    async def _decode(self, record: ConsumerRecord) -> Block | None:
        control = self._control
        try:
            block = blocks.decode(record.value or b"")
            unknown = [n for n in blocks.experiment_numbers(block) if n not in control.numbered]
            if any(number not in control.deleted for number in unknown):
                await control.catch_up()
            if any(number > control.highest_number for number in unknown):
                raise BadBlock("it names an experiment that the control topic lacks")
        except NewerBlock:
            raise AdpickError(f"{record.topic} was written by a newer adpick: upgrade") from None
        except BadBlock as error:
            place = f"{record.topic} partition {record.partition} offset {record.offset}"
            await self._alerter.send("bad_block", f"Skipped {place}: {error}")
            return None
        return block

    def _follow_changes(self) -> None:
        for experiment in self._control.changed_since(self._changes_seen):
            self._join.definitions.forget(experiment.number)
            self._to_free += [experiment.number] * experiment.deleted
        self._changes_seen = self._control.count

    async def _tidy_rows(self) -> None:
        """Frees those of deleted experiments, and merges those that have grown."""
        known = self._control.numbered
        try:
            await self._store.free(self._to_free)
            self._to_free = []
            await self._store.merge(
                self.head, [known[number] for number in self._store.overgrown() if number in known]
            )
        except (Unavailable, HeadMoved) as error:
            log.warning("could not tidy rows; the next commit will", cause=repr(error))
