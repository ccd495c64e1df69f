"""A shard in its owner's hands: the join in memory, kept in step with Redis."""

import time
from collections.abc import Sequence
from functools import partial

import structlog
from aiokafka import ConsumerRecord
from msgspec.structs import replace

from selector.errors import AdpickError, Unavailable
from selector.kafka.clients import persist
from selector.kafka.installation import check_owner
from selector.kafka.messages import DeadLetter
from selector.store.shard import Head, HeadMoved, ShardStore
from streams import blocks
from streams.aggregate.join import Join
from streams.aggregate.watermark import Cursor
from streams.blocks import BadBlock, Block, NewerBlock
from streams.wiring import Wiring

_LETTERS_PER_SEND = 1000  # Each send has its own time limit, so a backlog always gets through.

log = structlog.get_logger()


class Shard:
    """After an exception from `commit`, memory and Redis may differ: load the shard again."""

    def __init__(self, wiring: Wiring, store: ShardStore, head: Head, join: Join) -> None:
        self.head = head
        self.offset = head.offset  # Of the next block to apply.
        self._letters: list[DeadLetter] = []
        self._wiring = wiring
        self._store = store
        self._join = join

    @classmethod
    async def load(cls, wiring: Wiring, number: int, rebuilding: bool = False) -> "Shard":
        store = wiring.store.shard(number)
        head, stored = await store.cursor(rebuilding)
        check_owner(head, await wiring.control.installation())
        join = Join(wiring.control.numbered, Cursor.decode(stored), head.accounting)
        for name, ledger in join.ledgers.items():
            async for chunk in store.chunks(name):
                ledger.restore(chunk)
        if await store.head(rebuilding) != head:
            raise Unavailable(f"another owner wrote shard {number} while it was being loaded")
        await wiring.control.catch_up()  # Its rows may name experiments that we have not yet read.
        return cls(wiring, store, head, join)

    async def apply(self, records: Sequence[ConsumerRecord], letters_from: int = 0) -> None:
        """In memory only. Blocks before `letters_from` have had their dead letters published."""
        for record in records:
            if block := await self._decode(record):
                letters = self._join.apply(block)
                self._letters += letters if record.offset >= letters_from else []
            self.offset = record.offset + 1

    async def commit(self, rebuilding: bool = False) -> int:
        """Returns the bytes of rows added. Dead letters go first, so a crash cannot lose them."""
        update = self._join.drain(time.time())
        head = replace(
            self.head,
            offset=self.offset,
            watermark_ms=self._join.cursor.watermark_ms,
            accounting=dict(self._join.accounting),
            rebuilding=rebuilding,
        )
        for start in range(0, len(self._letters), _LETTERS_PER_SEND):
            letters = self._letters[start : start + _LETTERS_PER_SEND]
            await persist("letters", partial(self._wiring.publisher.dead_letters, letters))
        await persist("commit", lambda: self._store.commit(self.head, head, update))
        before, self.head, self._letters = self.head.accounting, head, []
        self._wiring.health.count({name: n - before[name] for name, n in head.accounting.items()})
        await self._merge_rows()
        return sum(cells.size for cells in update.cells.values())

    async def _decode(self, record: ConsumerRecord) -> Block | None:
        control = self._wiring.control
        try:
            block = blocks.decode(record.value or b"")
            if not control.numbered.keys() >= (numbers := blocks.experiment_numbers(block)):
                await control.catch_up()
            if not control.numbered.keys() >= numbers:
                raise BadBlock("it names an experiment that the control topic lacks")
        except NewerBlock:
            raise AdpickError(f"{record.topic} was written by a newer adpick: upgrade") from None
        except BadBlock as error:
            place = f"{record.topic} partition {record.partition} offset {record.offset}"
            await self._wiring.alarms.sound("bad_block", f"Skipped {place}: {error}")
            return None
        return block

    async def _merge_rows(self) -> None:
        if numbers := self._store.overgrown():
            experiments = [self._wiring.control.numbered[number] for number in numbers]
            try:
                await self._store.merge(self.head, experiments, time.time())
            except (Unavailable, HeadMoved) as error:
                log.warning("could not merge rows; the next commit will", cause=repr(error))
