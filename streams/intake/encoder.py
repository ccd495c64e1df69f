"""Rules on each input record, and packs the rulings into one block per shard."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest, xxh3_128_digest

from selector.bandit.arrays import Ints
from selector.bandit.contextual import features
from selector.bandit.rules import Rules
from selector.events.mapping import Reader, Refused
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
    impression_type,
    pack_click,
    pack_impression,
    pack_skipped,
)

_CLOCK_SKEW_MS = 60_000
_LEAST_PROBABILITY = 1e-5

T = TypeVar("T")


@dataclass(slots=True)
class Record:
    """What is read of a Kafka record. aiokafka's have the same attributes."""

    offset: int
    timestamp: int
    value: bytes | None


@dataclass(frozen=True, slots=True)
class _Target:
    """What ruling on an experiment's impressions needs, ready to hand."""

    name: str
    arms: dict[str | int, int]  # The key that counts are stored under, by arm name.
    seed: int
    window_ms: int
    width: int
    options: Options

    @classmethod
    def of(cls, experiment: Experiment) -> "_Target":
        first, options = experiment.number << ARM_BITS, experiment.options
        return cls(
            experiment.name,
            {arm.name: first + position for position, arm in enumerate(experiment.arms)},
            xxh3_64_intdigest(experiment.name.encode()),
            window_ms(experiment),
            features.width(options.features),
            options,
        )


def window_ms(experiment: Experiment) -> int:
    return round(experiment.options.click_window_s * 1000)


def hash_id(decision_id: str | int) -> bytes:
    return xxh3_128_digest(str(decision_id).encode())[:12]


class Targets(dict[str | int, _Target]):
    # What an impression's window is taken to be when its experiment is not known.
    longest_window_ms = round(Rules().click_window_s * 1000)

    def learn(self, experiments: Iterable[Experiment]) -> None:
        for experiment in experiments:
            self[experiment.name] = target = _Target.of(experiment)
            self.longest_window_ms = max(self.longest_window_ms, target.window_ms)


class Packer:
    """One round. `template` gives the time, the grace and the sources."""

    def __init__(self, targets: Targets, template: Block) -> None:
        self._targets = targets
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
            except Refused as error:
                self._reject(source, offset, at_ms, value or b"", error)

    def _add_impression(self, source: int, offset: int, at_ms: int, event: Impression) -> None:
        try:
            target = self._targets[event.experiment]
            arm = target.arms[event.arm]
        except KeyError:
            target, arm = self._find(event)
        ts_ms = at_ms if event.ts is None else epoch_ms(event.ts)
        if ts_ms > self._latest_ms:
            cause = BadEvent(f"its time, {ts_ms / 1000:.0f}, is in the future", "future_ts")
            raise _Unmatched(cause, event, target)
        if at_ms > self._template.sent_ms:
            at_ms = self._template.sent_ms
        if at_ms - ts_ms > target.window_ms + self._template.grace_ms:
            self._skipped.append(pack_skipped(source, offset, True))
            return
        decision_id = str(event.decision_id).encode()
        unit, probability = event.unit, event.probability
        if unit is None or unit == "":
            seed = xxh3_64_intdigest(decision_id, target.seed)
        else:
            seed = xxh3_64_intdigest(str(unit).encode(), target.seed)
            if target.options.holdout:
                arm, probability = _apart_from_holdout(target, event, arm)
        inverse_p = 0
        if probability and probability >= _LEAST_PROBABILITY and not event.restricted:
            inverse_p = int(INVERSE_P_SCALE / probability + 0.5)
        row = pack_impression(
            source, offset, xxh3_128_digest(decision_id), seed, ts_ms, arm, inverse_p
        )
        if target.width:
            row += features.encode(target.options.features, event.context)
        self._impressions[target.width].append(row)
        self._published_ms[target.width].append(at_ms)

    def _find(self, event: Impression) -> tuple[_Target, int]:
        target = self._targets.get(str(event.experiment))
        if target is None:
            cause = BadEvent(f"there is no experiment {event.experiment!r}", "unknown_experiment")
        elif (arm := target.arms.get(str(event.arm))) is None:
            cause = BadEvent(f"{target.name} has no arm {event.arm!r}", "unknown_arm")
        else:
            return target, arm
        raise _Unmatched(cause, event, target)

    def _add_click(self, source: int, offset: int, at_ms: int, event: Click, record: bytes) -> None:
        ts_ms = at_ms if event.ts is None else epoch_ms(event.ts)
        at_ms = min(at_ms, self._template.sent_ms)
        value = round((event.value or 0) * VALUE_SCALE)
        self._clicks.append(
            pack_click(source, offset, hash_id(event.decision_id), ts_ms, at_ms, value)
        )
        self._click_records.append(record)

    def _reject(self, source: int, offset: int, at_ms: int, value: bytes, error: Refused) -> None:
        target = error.target if isinstance(error, _Unmatched) else None
        window = target.window_ms if target else self._targets.longest_window_ms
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
            impressions[width] = rows.take(_as_published(rows, np.array(self._published_ms[width])))
        homes = {width: rows["id_tail"] % shards for width, rows in impressions.items()}
        clicks = np.frombuffer(b"".join(self._clicks), CLICK)
        order = _as_published(clicks, clicks["at"])
        clicks, click_records = clicks.take(order), [self._click_records[n] for n in order.tolist()]
        skipped = np.frombuffer(b"".join(self._skipped), SKIPPED)
        click_homes, skipped_homes = clicks["id_tail"] % shards, skipped["offset"] // 1024 % shards
        records = _by_shard(click_records, click_homes.tolist(), shards)
        rejects = _by_shard(self.rejects, [_home(each) % shards for each in self.rejects], shards)
        return [
            replace(
                self._template,
                impressions={
                    width: packed
                    for width, rows in impressions.items()
                    if (packed := rows.compress(homes[width] == shard).tobytes())
                },
                clicks=clicks.compress(click_homes == shard).tobytes(),
                click_records=records[shard],
                skipped=skipped.compress(skipped_homes == shard).tobytes(),
                rejects=rejects[shard],
            )
            for shard in range(shards)
        ]


class _Unmatched(Refused):
    def __init__(self, cause: BadEvent, event: Impression, target: _Target | None) -> None:
        super().__init__(cause, "impression", event.decision_id)
        self.target = target


def _apart_from_holdout(target: _Target, event: Impression, arm: int) -> tuple[int, float | None]:
    """The arm to count under, and the decision's probability among units that are not held out."""
    share = target.options.holdout
    control = str(event.arm) == target.options.control
    if control and held_out(target.name, str(event.unit), share):
        return arm | HOLDOUT, None
    return arm, event.probability and (event.probability - share * control) / (1 - share)


def _as_published(rows: Rows, times_ms: Ints) -> Ints:
    """Merges the partitions by record time, each in its own order, so that the first copy wins."""
    base = rows["source"].astype(np.int64) << 44
    return np.argsort(np.maximum.accumulate(base + times_ms) - base, kind="stable")


def _home(reject: Reject) -> int:
    if reject.decision_id is None:
        return reject.offset
    return int.from_bytes(hash_id(reject.decision_id)[8:], "little")


def _by_shard(items: Sequence[T], homes: Sequence[int], shards: int) -> list[list[T]]:
    groups: list[list[T]] = [[] for _ in range(shards)]
    for item, home in zip(items, homes, strict=True):
        groups[home].append(item)
    return groups
