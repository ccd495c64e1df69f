"""Validates records and encodes one block for each shard."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest, xxh3_128_digest

from selector.bandit.arrays import Ints
from selector.bandit.contextual import features
from selector.bandit.rules import Rules
from selector.events.mapping import Reader, RejectedEvent
from selector.events.schema import BadEvent, Click, Impression, epoch_ms
from selector.experiments.experiment import Experiment, Options
from selector.limits import MAX_EVENT_BYTES, MAX_ID_LENGTH
from selector.policy.units import held_out
from selector.store.aggregates import ARM_BITS, HOLDOUT, INVERSE_P_SCALE, VALUE_SCALE
from streams.blocks import (
    CLICK,
    SKIPPED,
    Block,
    Reject,
    Rows,
    hash_id,
    impression_type,
    pack_click,
    pack_impression,
    pack_skipped,
    window_ms,
)

_CLOCK_SKEW_MS = 60_000  # How far ahead a producer's clock may run. Ample for hosts with NTP.
_LEAST_PROBABILITY = 1e-5  # Its inverse, times INVERSE_P_SCALE, still fits a row's 32 bits.


@dataclass(slots=True)
class Record:
    """What is read of a Kafka record. aiokafka's have the same attributes."""

    offset: int
    timestamp: int
    value: bytes | None


@dataclass(frozen=True, slots=True)
class _CatalogEntry:
    """What encoding an experiment's impressions needs, computed once for each revision."""

    name: str
    arms: dict[str | int, int]  # The key that counts are stored under, by arm name.
    seed: int
    window_ms: int
    width: int
    options: Options

    @classmethod
    def of(cls, experiment: Experiment) -> _CatalogEntry:
        first, options = experiment.number << ARM_BITS, experiment.options
        return cls(
            experiment.name,
            {arm.name: first + position for position, arm in enumerate(experiment.arms)},
            xxh3_64_intdigest(experiment.name.encode()),
            window_ms(experiment),
            features.width(options.features),
            options,
        )


class Catalog(dict[str | int, _CatalogEntry]):
    """Experiments by name. An unknown one is taken to have the longest click window."""

    longest_window_ms = round(Rules().click_window_s * 1000)

    def learn(self, experiments: Iterable[Experiment]) -> None:
        for experiment in experiments:
            self[experiment.name] = entry = _CatalogEntry.of(experiment)
            self.longest_window_ms = max(self.longest_window_ms, entry.window_ms)


class Encoder:
    """Encodes one round of records. `template` gives the time, the grace and the sources."""

    def __init__(self, catalog: Catalog, template: Block) -> None:
        self._catalog = catalog
        self._template = template
        self._latest_ms = template.sent_ms + template.grace_ms + _CLOCK_SKEW_MS
        self._impressions: dict[int, list[bytes]] = defaultdict(list)
        self._published_ms: dict[int, list[int]] = defaultdict(list)
        self._clicks: list[bytes] = []
        self._click_records: list[bytes] = []
        self._skipped: list[bytes] = []
        self.rejects: list[Reject] = []

    def add(self, source: int, read: Reader, records: Iterable[Record]) -> None:
        now_ms, add_impression = self._template.sent_ms, self._add_impression
        for record in records:
            offset, at_ms, value = record.offset, record.timestamp, record.value
            if at_ms < 0:  # The record has no time.
                at_ms = now_ms
            try:
                event = None if value is None else read(value)
                if type(event) is Impression:
                    add_impression(source, offset, at_ms, event)
                elif type(event) is Click:
                    self._add_click(source, offset, at_ms, event, value or b"")
                else:
                    self._skipped.append(pack_skipped(source, offset, False))
            except RejectedEvent as error:
                self._reject(source, offset, at_ms, value or b"", error)

    def _add_impression(self, source: int, offset: int, at_ms: int, event: Impression) -> None:
        try:
            entry = self._catalog[event.experiment]
            arm = entry.arms[event.arm]
        except KeyError:
            entry, arm = self._find(event)
        ts_ms = at_ms if event.ts is None else epoch_ms(event.ts)
        if ts_ms > self._latest_ms:
            cause = BadEvent(f"its time, {ts_ms / 1000:.0f}, is in the future", "future_ts")
            raise _RejectedImpression(cause, event, entry)
        if at_ms > self._template.sent_ms:
            at_ms = self._template.sent_ms
        if at_ms - ts_ms > entry.window_ms + self._template.grace_ms:
            self._skipped.append(pack_skipped(source, offset, True))
            return
        decision_id = str(event.decision_id).encode()
        unit, probability = event.unit, event.probability
        if unit is None or unit == "":
            seed = xxh3_64_intdigest(decision_id, entry.seed)
        else:
            seed = xxh3_64_intdigest(str(unit).encode(), entry.seed)
            if entry.options.holdout:
                arm, probability = _adjust_for_holdout(entry, event, arm)
        inverse_p = 0
        if probability and probability >= _LEAST_PROBABILITY and not event.restricted:
            inverse_p = int(INVERSE_P_SCALE / probability + 0.5)
        row = pack_impression(
            source, offset, xxh3_128_digest(decision_id), seed, ts_ms, arm, inverse_p
        )
        if entry.width:
            row += features.encode(entry.options.features, event.context)
        self._impressions[entry.width].append(row)
        self._published_ms[entry.width].append(at_ms)

    def _find(self, event: Impression) -> tuple[_CatalogEntry, int]:
        """The slow path: a name was sent as a number, or is unknown."""
        entry = self._catalog.get(str(event.experiment))
        if entry is None:
            cause = BadEvent(f"there is no experiment {event.experiment!r}", "unknown_experiment")
        elif (arm := entry.arms.get(str(event.arm))) is None:
            cause = BadEvent(f"{entry.name} has no arm {event.arm!r}", "unknown_arm")
        else:
            return entry, arm
        raise _RejectedImpression(cause, event, entry)

    def _add_click(self, source: int, offset: int, at_ms: int, event: Click, record: bytes) -> None:
        ts_ms = at_ms if event.ts is None else epoch_ms(event.ts)
        at_ms = min(at_ms, self._template.sent_ms)
        value = round((event.value or 0) * VALUE_SCALE)
        self._clicks.append(
            pack_click(source, offset, hash_id(event.decision_id), ts_ms, at_ms, value)
        )
        self._click_records.append(record)

    def _reject(
        self, source: int, offset: int, at_ms: int, value: bytes, error: RejectedEvent
    ) -> None:
        entry = error.entry if isinstance(error, _RejectedImpression) else None
        window = entry.window_ms if entry else self._catalog.longest_window_ms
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
                min(at_ms, self._template.sent_ms) + window,
            )
        )

    def blocks(self, shards: int) -> list[Block]:
        """An id's events all go to one shard, however their producers keyed them."""
        impressions = {}
        for width, packed_rows in self._impressions.items():
            rows = np.frombuffer(b"".join(packed_rows), impression_type(width))
            impressions[width] = rows.take(
                _publication_order(rows, np.array(self._published_ms[width]))
            )
        destinations = {width: rows["id_tail"] % shards for width, rows in impressions.items()}
        clicks = np.frombuffer(b"".join(self._clicks), CLICK)
        order = _publication_order(clicks, clicks["at"])
        clicks, click_records = clicks.take(order), [self._click_records[n] for n in order.tolist()]
        skipped = np.frombuffer(b"".join(self._skipped), SKIPPED)
        click_shards, skipped_shards = (
            clicks["id_tail"] % shards,
            skipped["offset"] // 1024 % shards,
        )
        records = _by_shard(click_records, click_shards.tolist(), shards)
        rejects = _by_shard(
            self.rejects, [_routing_key(each) % shards for each in self.rejects], shards
        )
        return [
            replace(
                self._template,
                impressions={
                    width: packed
                    for width, rows in impressions.items()
                    if (packed := rows.compress(destinations[width] == shard).tobytes())
                },
                clicks=clicks.compress(click_shards == shard).tobytes(),
                click_records=records[shard],
                skipped=skipped.compress(skipped_shards == shard).tobytes(),
                rejects=rejects[shard],
            )
            for shard in range(shards)
        ]


class _RejectedImpression(RejectedEvent):
    def __init__(self, cause: BadEvent, event: Impression, entry: _CatalogEntry | None) -> None:
        super().__init__(cause, "impression", event.decision_id)
        self.entry = entry


def _adjust_for_holdout(
    entry: _CatalogEntry, event: Impression, arm: int
) -> tuple[int, float | None]:
    """The arm to count under, and the decision's probability among units that are not held out."""
    share = entry.options.holdout
    control = str(event.arm) == entry.options.control
    if control and held_out(entry.name, str(event.unit), share):
        return arm | HOLDOUT, None
    return arm, event.probability and (event.probability - share * control) / (1 - share)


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
