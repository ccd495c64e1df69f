"""Submits dead letters again, once their cause is fixed.

It keeps no record of its own. An impression that was once a dead letter stays in the join for as
long as its letter can be redriven, so a second redrive is a duplicate like any other.
"""

import time
from collections import Counter
from collections.abc import AsyncIterator, Sequence

import msgspec
from msgspec import Struct, field

from selector.events.mapping import Reader, Refused, read_click, readers
from selector.kafka.admin import read_topics
from selector.kafka.messages import DeadLetter, EventKind
from selector.kafka.topics import REDRIVE_S
from streams.blocks import Source
from streams.intake.dispatch import Batch, dispatch, new_block, pack
from streams.intake.encoder import Record
from streams.wiring import Wiring

_letters = msgspec.json.Decoder(DeadLetter)


class Redriven(Struct):
    impressions: int = 0
    clicks: int = 0
    left: dict[str, int] = field(default_factory=dict)  # Those not submitted, by reason.


class Redrive:
    def __init__(self, wiring: Wiring, dry_run: bool) -> None:
        self._wiring = wiring
        self._dry_run = dry_run
        self._readers = readers(wiring.settings)
        self._left: Counter[str] = Counter()
        self._still_rejected: set[str | None] = set()

    async def run(self) -> Redriven:
        """Impressions go first, so that each click finds its own."""
        impressions, clicks = await self._submit("impression"), await self._submit("click")
        return Redriven(impressions, clicks, dict(self._left))

    async def _submit(self, kind: EventKind) -> int:
        submitted = 0
        async for letters in self._letters(kind):
            template = new_block(self._wiring, redriven=True)
            rejects = (await pack(self._wiring, template, self._batches(letters))).rejects
            self._left.update(reject.reason for reject in rejects)
            self._still_rejected.update(reject.decision_id for reject in rejects)
            bad = {reject.offset for reject in rejects}
            good = [letter for place, letter in enumerate(letters) if place not in bad]
            if good and not self._dry_run:
                await dispatch(self._wiring, template, self._batches(good, numbered=False))
            submitted += len(good)
        return submitted

    async def _letters(self, kind: EventKind) -> AsyncIterator[list[DeadLetter]]:
        wiring = self._wiring
        async for records in read_topics(wiring.settings, [wiring.topics.dead_letters]):
            letters = [
                letter for r in records if (letter := _decode(r.value)) and letter.kind == kind
            ]
            obstacles = [self._obstacle(letter) for letter in letters]
            self._left.update(filter(None, obstacles))
            yield [letter for letter, why in zip(letters, obstacles, strict=True) if not why]

    def _obstacle(self, letter: DeadLetter) -> str | None:
        if letter.counted:
            return "counted_already"
        if letter.rejected_at < time.time() - REDRIVE_S:
            return "too_old"
        if letter.topic not in self._readers:
            return "topic_not_read"
        if (
            letter.reason == "impression_rejected"
            and self._decision_id(letter) in self._still_rejected
        ):
            return letter.reason
        return None

    def _reader(self, letter: DeadLetter) -> Reader:
        return read_click if letter.rebuilt else self._readers[letter.topic]

    def _decision_id(self, letter: DeadLetter) -> str:
        try:
            event = self._reader(letter)(letter.original)
        except Refused:
            return ""
        return str(event.decision_id) if event else ""

    def _batches(self, letters: Sequence[DeadLetter], numbered: bool = True) -> list[Batch]:
        """`numbered` puts each letter's place in the list where its offset would be."""
        batches: dict[tuple[str, int, Reader], list[Record]] = {}
        for place, letter in enumerate(letters):
            read = self._reader(letter)
            original = Record(
                place if numbered else letter.offset, round(letter.ts * 1000), letter.original
            )
            batches.setdefault((letter.topic, letter.partition, read), []).append(original)
        return [
            Batch(Source(topic, partition, 0, 0, 0), read, originals)
            for (topic, partition, read), originals in batches.items()
        ]


def _decode(value: bytes | None) -> DeadLetter | None:
    try:
        return _letters.decode(value or b"")
    except (ValueError, RecursionError):
        return None
