"""Submits dead letters again, once their cause is fixed.

It keeps no record of its own. An impression that was once a dead letter stays in the join for as
long as its letter can be redriven, so a second redrive is a duplicate like any other.
"""

import time
from collections import Counter
from collections.abc import AsyncIterator, Sequence

import msgspec
from msgspec import Struct, field

from selector.events.mapping import Reader, RejectedEvent, read_click
from selector.events.schema import EventKind
from selector.kafka.admin import read_topics
from selector.kafka.control import ControlLog
from selector.kafka.messages import DeadLetter
from selector.kafka.publisher import Publisher
from selector.kafka.readers import Readers
from selector.kafka.topics import REDRIVE_S, Topics
from selector.settings import Settings
from streams.blocks import Source
from streams.intake.dispatch import Batch, Dispatcher, encode, new_block
from streams.intake.encoder import Catalog, Record

_letters = msgspec.json.Decoder(DeadLetter)


class Redriven(Struct):
    impressions: int = 0
    clicks: int = 0
    left: dict[str, int] = field(default_factory=dict)  # Those not submitted, by reason.


class Redrive:
    def __init__(self, settings: Settings, dry_run: bool) -> None:
        self._settings, self._dry_run, catalog = settings, dry_run, Catalog()
        topic, control = Topics(settings).blocks, ControlLog(settings, on_change=catalog.learn)
        self._dispatcher = Dispatcher(topic, catalog, control, Publisher(settings))
        self._readers = Readers(settings)
        self._left: Counter[str] = Counter()
        self._still_rejected: set[str | None] = set()

    async def run(self) -> Redriven:
        """Impressions go first, so that each click finds its own."""
        async with self._dispatcher.publisher, self._dispatcher.control:
            impressions, clicks = await self._submit("impression"), await self._submit("click")
        return Redriven(impressions, clicks, dict(self._left))

    async def _submit(self, kind: EventKind) -> int:
        submitted = 0
        async for letters in self._letters(kind):
            template = new_block(self._settings, redriven=True)
            batches = self._batches(letters)
            rejects = (await encode(self._dispatcher.catalog, template, batches)).rejects
            self._left.update(reject.reason for reject in rejects)
            self._still_rejected.update(reject.decision_id for reject in rejects)
            bad = {reject.offset for reject in rejects}
            good = [letter for place, letter in enumerate(letters) if place not in bad]
            if good and not self._dry_run:
                await self._dispatcher.send(template, self._batches(good, numbered=False))
            submitted += len(good)
        return submitted

    async def _letters(self, kind: EventKind) -> AsyncIterator[list[DeadLetter]]:
        async for records in read_topics(self._settings, [Topics(self._settings).dead_letters]):
            letters = [
                letter for r in records if (letter := _decode(r.value)) and letter.kind == kind
            ]
            reasons = [self._reason_to_skip(letter) for letter in letters]
            self._left.update(filter(None, reasons))
            yield [letter for letter, why in zip(letters, reasons, strict=True) if not why]

    def _reason_to_skip(self, letter: DeadLetter) -> str | None:
        if letter.counted:
            return "counted_already"
        if letter.rejected_at < time.time() - REDRIVE_S:
            return "too_old"
        if letter.topic not in self._readers:
            return "topic_not_read"
        follows = letter.reason == "impression_rejected"
        if follows and self._decision_id(letter) in self._still_rejected:
            return letter.reason
        return None

    def _reader(self, letter: DeadLetter) -> Reader:
        return read_click if letter.rebuilt else self._readers[letter.topic]

    def _decision_id(self, letter: DeadLetter) -> str:
        try:
            event = self._reader(letter)(letter.original)
        except RejectedEvent:
            return ""
        return str(event.decision_id) if event and not isinstance(event, list) else ""

    def _batches(self, letters: Sequence[DeadLetter], numbered: bool = True) -> list[Batch]:
        """`numbered` puts each letter's place in the list where its offset would be."""
        batches: dict[tuple[str, int, Reader], list[Record]] = {}
        for place, letter in enumerate(letters):
            read, offset = self._reader(letter), place if numbered else letter.offset
            original = Record(offset, round(letter.ts * 1000), letter.original)
            batches.setdefault((letter.topic, letter.partition, read), []).append(original)
        return [
            Batch(Source(topic, partition, 0, 0, 0), read, originals)
            for (topic, partition, read), originals in batches.items()
        ]


def _decode(value: bytes | None) -> DeadLetter | None:
    try:
        return _letters.decode(value or b"")
    except ValueError, RecursionError:
        return None
