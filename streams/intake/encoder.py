"""Validates records and encodes one block for each shard."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np
from msgspec.structs import replace
from xxhash import xxh3_64_digest, xxh3_128_digest

from selector.bandit.arrays import Ints
from selector.bandit.contextual import features
from selector.events.mapping import Reader, RejectedEvent
from selector.events.schema import BadEvent, Click, Impression, OutcomeEvent, epoch_ms
from selector.limits import MAX_EVENT_BYTES, MAX_ID_LENGTH
from selector.policy.traces import SEPARATOR, request_id
from selector.store.counts.rows import VALUE_SCALE, Rows
from streams.blocks import (
    EVENT,
    NO_VALUE,
    SKIPPED,
    Block,
    Event,
    Reject,
    hash_id,
    hash_name,
    pack_event,
    pack_skipped,
)
from streams.intake.catalog import Catalog as Catalog
from streams.intake.catalog import Entry
from streams.intake.impressions import PLAIN_TRACE, Staged, adjust_for_holdout, pack_staged

_CLOCK_SKEW_MS = 60_000  # How far ahead a producer's clock may run. Ample for hosts with NTP.


@dataclass(slots=True)
class Record:
    """What is read of a Kafka record. aiokafka's have the same attributes."""

    offset: int
    timestamp: int
    value: bytes | None


class Encoder:
    """Encodes one round of records. `template` gives the time, the grace and the sources.

    `refusals` says, by experiment, why it or some of its arms could not be created.
    """

    def __init__(self, catalog: Catalog, template: Block, refusals: Mapping[str, str] = {}) -> None:
        self._catalog, self._template, self._refusals = catalog, template, refusals
        self._now_ms, self._grace_ms = template.sent_ms, template.grace_ms
        self._latest_ms = template.sent_ms + template.grace_ms + _CLOCK_SKEW_MS
        self._impressions: dict[int, Staged] = defaultdict(Staged)
        self._events: list[bytes] = []
        self._texts: list[tuple[bytes, bytes]] = []  # Each event's record, and its plain JSON.
        self._skipped: list[bytes] = []
        self.rejects: list[Reject] = []
        self.lacking: dict[str, dict[str, None]] = defaultdict(dict)  # Unknown arms, in order.

    def add(self, source: int, read: Reader, records: Iterable[Record]) -> None:
        now_ms, add_impression = self._now_ms, self._add_impression
        for record in records:
            offset, at_ms, value = record.offset, record.timestamp, record.value
            if at_ms < 0:  # The record has no time.
                at_ms = now_ms
            try:
                event = None if value is None else read(value)
                if type(event) is Impression:
                    add_impression(source, offset, at_ms, event)
                else:
                    self._add_other(source, offset, at_ms, event, value or b"")
            except RejectedEvent as error:
                self._reject(source, offset, at_ms, value or b"", error)

    def _add_other(
        self, source: int, offset: int, at_ms: int, event: object, record: bytes
    ) -> None:
        if isinstance(event, Click | OutcomeEvent):
            self._add_event(source, offset, at_ms, event, record)
        elif not isinstance(event, list):
            self._skipped.append(pack_skipped(source, offset, False, 0))
        else:
            for item, each in enumerate(event):
                try:
                    if isinstance(each, RejectedEvent):
                        raise each
                    if isinstance(each, Impression):
                        self._add_impression(source, offset, at_ms, each)
                    else:
                        self._add_other(source, offset, at_ms, each, record)
                except RejectedEvent as error:
                    self._reject(source, offset, at_ms, record, error, item)

    def _add_impression(self, source: int, offset: int, at_ms: int, event: Impression) -> None:  # noqa: C901
        """The hottest code of the worker, so what most impressions need is written out here."""
        try:
            entry = self._catalog[event.experiment]
            arm = entry.arms[event.arm]
        except KeyError:
            entry, arm = self._find(event)
        ts_ms = at_ms if event.ts is None else epoch_ms(event.ts)
        if ts_ms > self._latest_ms:
            raise _RejectedImpression(_future(ts_ms), event, entry)
        if at_ms > self._now_ms:
            at_ms = self._now_ms
        if at_ms - ts_ms > entry.window_ms + self._grace_ms or (
            entry.since_ms and ts_ms < entry.since_ms.get(arm, 0)
        ):
            self._skipped.append(pack_skipped(source, offset, True, arm & 0xFFFF_FFFF))
            return
        text, unit, probability = str(event.decision_id), event.unit, event.probability
        visitor = decision_id = text.encode()
        trace, importance = b"", event.importance
        if SEPARATOR in text:
            trace = text.rpartition(SEPARATOR)[2].encode()
            if "-" in text:
                visitor = request_id(text).encode()
        if unit is not None and unit != "":
            visitor = str(unit).encode()
            if entry.holdout:
                arm, probability = adjust_for_holdout(entry, event, arm)
        staged = self._impressions[entry.width]
        if (
            len(trace) > PLAIN_TRACE
            or event.restricted
            or event.stratum is not None
            or event.bid is not None
            or event.rival is not None
        ):
            restricted, importance = staged.add_details(entry, arm, event, trace)
            probability = None if restricted else probability
            trace = b"" if restricted or len(trace) > PLAIN_TRACE else trace
        digest, seed = xxh3_128_digest(decision_id), xxh3_64_digest(visitor, entry.seed)
        row = pack_staged(
            source, offset, digest, seed, ts_ms, at_ms, arm,
            trace, probability or 0.0, importance or 0.0,
        )  # fmt: skip
        if entry.width:
            row += features.encode(entry.options.features, event.context)
        staged.rows.append(row)
        if event.outcomes:
            for name in entry.known_at_once.intersection(event.outcomes):
                self._add_inline(source, offset, digest[:12], ts_ms, name, event.outcomes[name])

    def _add_inline(
        self, source: int, offset: int, digest: bytes, ts_ms: int, name: str, value: float
    ) -> None:
        fields = round(value * VALUE_SCALE), *_identity(digest, name, None), Event.INLINE
        self._events.append(pack_event(source, offset, digest, ts_ms, ts_ms, *fields))
        self._texts.append((b"", b""))

    def _find(self, event: Impression) -> tuple[Entry, int]:
        """The slow path: a name was sent as a number, or is unknown."""
        entry = self._catalog.find(name := str(event.experiment))
        if entry is None:
            message, reason = f"there is no experiment {event.experiment!r}", "unknown_experiment"
        elif (arm := entry.arms.get(str(event.arm))) is None:
            message, reason = f"{name} has no arm {event.arm!r}", "unknown_arm"
        else:
            return entry, arm
        self.lacking[name][str(event.arm)] = None
        if refusal := self._refusals.get(name):
            message += f", and its template refused: {refusal}"
        raise _RejectedImpression(BadEvent(message, reason), event, entry)

    def _add_event(
        self, source: int, offset: int, at_ms: int, event: Click | OutcomeEvent, record: bytes
    ) -> None:
        ts_ms = at_ms if event.ts is None else epoch_ms(event.ts)
        if ts_ms > self._latest_ms:
            raise RejectedEvent(_future(ts_ms), "click" if type(event) is Click else "outcome")
        digest, value, text = hash_id(event.decision_id), NO_VALUE, b""
        identity = digest, 0, Event.CLICK
        if isinstance(event, OutcomeEvent):
            identity = *_identity(digest, event.outcome, event.event_id), Event.OUTCOME
            value, text = VALUE_SCALE, msgspec.json.encode(event)
        if event.value is not None:
            value = round(event.value * VALUE_SCALE)
        at_ms = min(at_ms, self._now_ms)
        self._events.append(pack_event(source, offset, digest, ts_ms, at_ms, value, *identity))
        self._texts.append((record, text))

    def _reject(
        self,
        source: int,
        offset: int,
        at_ms: int,
        value: bytes,
        error: RejectedEvent,
        item: int | None = None,
    ) -> None:
        entry = error.entry if isinstance(error, _RejectedImpression) else None
        window = entry.window_ms if entry else self._catalog.unknown_window_ms
        known = error.kind == "impression" and len(error.decision_id or "") <= MAX_ID_LENGTH
        self.rejects.append(
            Reject(
                source,
                offset,
                error.kind,
                error.code,
                str(error)[:1000],
                at_ms,
                value[:MAX_EVENT_BYTES],
                error.decision_id if known else None,
                min(at_ms, self._now_ms) + window,
                item,
            )
        )

    def blocks(self, shards: int) -> list[Block]:
        """An id's events all go to one shard, however their producers keyed them."""
        detailed = any(staged.details for staged in self._impressions.values())
        impressions = {}
        for width, staged in self._impressions.items():
            rows, published_ms = staged.finish(width, detailed)
            order = _publication_order(rows, published_ms)
            impressions[width] = rows, order, rows["id_tail"][order] % shards
        events = np.frombuffer(b"".join(self._events), EVENT)
        order = _publication_order(events, events["at"])
        events, texts = events.take(order), [self._texts[n] for n in order.tolist()]
        skipped = np.frombuffer(b"".join(self._skipped), SKIPPED)
        event_shards, skipped_shards = (
            events["id_tail"] % shards,
            skipped["offset"] // 1024 % shards,
        )
        texts_by_shard = _by_shard(texts, event_shards.tolist(), shards)
        rejects = _by_shard(
            self.rejects, [_routing_key(each) % shards for each in self.rejects], shards
        )
        return [
            replace(
                self._template,
                wait_ms=self._catalog.longest_window_ms,
                detailed=detailed,
                impressions={
                    width: packed
                    for width, (rows, order, destinations) in impressions.items()
                    if (packed := rows.take(order[destinations == shard]).tobytes())
                },
                events=events.compress(event_shards == shard).tobytes(),
                records=[record for record, _ in texts_by_shard[shard]],
                texts=[text for _, text in texts_by_shard[shard]],
                skipped=skipped.compress(skipped_shards == shard).tobytes(),
                rejects=_sharing_originals(rejects[shard]),
            )
            for shard in range(shards)
        ]


class _RejectedImpression(RejectedEvent):
    def __init__(self, cause: BadEvent, event: Impression, entry: Entry | None) -> None:
        super().__init__(cause, "impression", event.decision_id)
        self.entry = entry


def _future(ts_ms: int) -> BadEvent:
    return BadEvent(f"its time, {ts_ms / 1000:.0f}, is in the future", "future_ts")


def _identity(digest: bytes, outcome: str | int, event_id: str | int | None) -> tuple[bytes, int]:
    """An outcome's key, and its name's hash."""
    name = hash_name(outcome)
    return xxh3_128_digest(
        digest + (b"" if event_id is None else str(event_id).encode()), name
    ), name


def _sharing_originals(rejects: list[Reject]) -> list[Reject]:
    """A record's items could otherwise fill a block with copies of it."""
    return [
        replace(each, original=b"")
        if each.item and before and before.original == each.original
        else each
        for before, each in zip([None, *rejects], rejects, strict=False)
    ]


def _publication_order(rows: Rows, times_ms: Ints) -> Ints:
    """Merges the partitions by record time, each in its own order, so that the first copy wins."""
    base = rows["source"].astype(np.int64) << 44  # Above any time in milliseconds.
    return np.argsort(np.maximum.accumulate(base + times_ms) - base, kind="stable")


def _routing_key(reject: Reject) -> int:
    if reject.decision_id is None:
        return reject.offset
    return int.from_bytes(hash_id(reject.decision_id)[8:], "little")


def _by_shard[T](items: Sequence[T], destinations: Sequence[int], shards: int) -> list[list[T]]:
    groups: list[list[T]] = [[] for _ in range(shards)]
    for item, destination in zip(items, destinations, strict=True):
        groups[destination].append(item)
    return groups
