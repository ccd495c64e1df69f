"""Submits dead letters again, once their cause is fixed.

It keeps no record of its own. An impression that was once a dead letter stays in the join for as
long as its letter can be redriven, so a second redrive is a duplicate like any other.
"""

import functools
import time
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace
from xxhash import xxh3_128_digest

from selector.events.mapping import KINDS, PLAIN_READERS, Reader, RejectedEvent
from selector.events.schema import EVENT_TYPES, Event, EventKind, OutcomeEvent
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
    outcomes: int = 0
    left: dict[str, int] = field(default_factory=dict)  # Those not submitted, by reason.


class _Entry(NamedTuple):
    """One event of a letter, as the present settings read it."""

    letter: DeadLetter
    event: Event | RejectedEvent | None


class Redrive:
    def __init__(self, settings: Settings, dry_run: bool) -> None:
        self._settings, self._dry_run, catalog = settings, dry_run, Catalog()
        topic, control = Topics(settings).blocks, ControlLog(settings, on_change=catalog.learn)
        self._dispatcher = Dispatcher(topic, catalog, control, Publisher(settings))
        # A dry run may not create the experiments that match a template.
        self._encode = functools.partial(encode, catalog) if dry_run else self._dispatcher.encode
        self._readers = Readers(settings)
        self._left: Counter[str] = Counter()
        self._still_rejected: set[str | None] = set()
        self._taken: set[bytes] = set()

    async def run(self) -> Redriven:
        """Impressions go first, then clicks, so that each event finds what it follows."""
        async with self._dispatcher.publisher, self._dispatcher.control:
            impressions, clicks, outcomes = [await self._submit(kind) for kind in EVENT_TYPES]
        return Redriven(impressions, clicks, outcomes, dict(self._left))

    async def _submit(self, kind: EventKind) -> int:
        submitted = 0
        async for letters in self._letters(kind):
            template = new_block(self._settings, redriven=True)
            rejects = (await self._encode(template, self._batches(letters))).rejects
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
            letters = [letter for record in records if (letter := _decode(record.value))]
            await self._readers.prepare(Record(0, 0, letter.original) for letter in letters)
            entries = [e for letter in letters for e in self._entries(letter) if _kind(e) == kind]
            reasons = [self._reason_to_skip(*entry) for entry in entries]
            self._left.update(filter(None, reasons))
            ready = (entry.letter for entry, why in zip(entries, reasons, strict=True) if not why)
            yield list(filter(self._is_first_copy, ready))

    def _is_first_copy(self, letter: DeadLetter) -> bool:
        """The join may reject an outcome again, and its letters would double with each redrive."""
        key = xxh3_128_digest(f"{letter.id} {letter.item} ".encode() + letter.original)
        first = key not in self._taken
        self._taken.add(key)
        return first

    def _entries(self, letter: DeadLetter) -> list[_Entry]:
        """A record that was rejected whole may now turn out to list several impressions."""
        try:
            reading = self._reader(letter)(letter.original)
        except RejectedEvent as error:
            return [_Entry(letter, error)]
        if not isinstance(reading, list):
            return [_Entry(letter, reading)]
        return [_Entry(replace(letter, item=n), event) for n, event in enumerate(reading)]

    def _reason_to_skip(
        self, letter: DeadLetter, event: Event | RejectedEvent | None
    ) -> str | None:
        if letter.counted:
            return "counted_already"
        if letter.rejected_at < time.time() - REDRIVE_S:
            return "too_old"
        if letter.topic not in self._readers:
            return "topic_not_read"
        if event is None:
            return "ignored"
        follows = letter.reason == "impression_rejected"
        if follows and str(event.decision_id) in self._still_rejected:
            return letter.reason
        return "unknown_outcome" if self._is_undefined(event) else None

    def _is_undefined(self, event: Event | RejectedEvent) -> bool:
        """Only the join knows an outcome's experiment. One that none defines is sure to fail."""
        return isinstance(event, OutcomeEvent) and str(event.outcome) not in self._outcome_names

    @functools.cached_property
    def _outcome_names(self) -> set[str]:
        experiments = self._dispatcher.control.experiments.values()
        return {outcome.name for each in experiments for outcome in each.options.outcomes}

    def _reader(self, letter: DeadLetter) -> Reader:
        if letter.rebuilt or letter.topic not in self._readers:
            return PLAIN_READERS[letter.kind]
        return _item_reader(self._readers[letter.topic], letter.item)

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


@functools.cache
def _item_reader(read: Reader, item: int | None) -> Reader:
    """Reads one of the impressions that a record lists: the others may have counted long ago."""
    if item is None:
        return read

    def read_item(record: bytes) -> Event | None:
        reading = read(record)
        listed = reading if isinstance(reading, list) else [reading]
        event = listed[item] if item < len(listed) else None
        if isinstance(event, RejectedEvent):
            raise event
        return event

    return read_item


def _kind(entry: _Entry) -> EventKind:
    """A record that could not be decoded at all may turn out to be of another kind."""
    return KINDS.get(type(entry.event), entry.letter.kind)


def _decode(value: bytes | None) -> DeadLetter | None:
    try:
        return _letters.decode(value or b"")
    except ValueError, RecursionError:
        return None
