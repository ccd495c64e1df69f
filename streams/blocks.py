"""The block format: a shard's share of one round of input, hashed and packed into rows.

A block records what intake decided about each record, so applying it later gives the same result.
"""

import functools
import struct
from collections.abc import Iterator
from enum import IntEnum
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest, xxh3_128_digest

from selector.bandit.arrays import Ints
from selector.events.schema import EventKind
from selector.experiments.experiment import Experiment
from selector.policy.traces import from_steps
from selector.store.counts.rows import ARM_BITS, Rows

FORMAT = 2

# Every row begins with where it came from: a position in `Block.sources`, and an offset.
ORIGIN = [("source", "<u2"), ("offset", "<i8")]
# 96 bits of the hash of the decision id. Among 10⁹ ids, any two collide with probability 10⁻¹¹.
ID = [("id", "<u8"), ("id_tail", "<u4")]
IMPRESSION = [
    ("seed", "<u8"),
    ("second", "<u4"),
    ("ms", "<u2"),
    ("arm", "<u4"),
    ("importance", "<u2"),
]
# The group is the rival's position if there is a rival weight, and otherwise the stratum.
COMPARISON = [("group", "<u4"), ("rival_weight", "<u2")]
DETAILS = [*COMPARISON, ("bid", "<i8")]  # Rows that have none of these go without.

RATIOS = np.array([0, *map(from_steps, range(1, 2**16))])
"""What the 16 bits of an importance or a rival weight stand for. 0 is none."""


class Event(IntEnum):
    CLICK = 0
    OUTCOME = 1
    INLINE = 2  # An outcome that came in its impression's record.


NO_VALUE = -(2**63)  # Of a click that gave none.

_TIMES_AND_VALUE = [("ts", "<i8"), ("at", "<i8"), ("value", "<i8")]
# Copies have the same key, and events that add up have different ones. The name is an outcome's.
_IDENTITY = [("key", "<u8"), ("key_tail", "<u4"), ("name", "<u4"), ("kind", "u1")]
EVENT = np.dtype([*ORIGIN, *ID, *_TIMES_AND_VALUE, *_IDENTITY])
SKIPPED = np.dtype([*ORIGIN, ("late", "?"), ("arm", "<u4")])  # A late impression, or else ignored.

pack_event = struct.Struct("<Hq12sqqq12sIB").pack
pack_skipped = struct.Struct("<Hq?I").pack

IMPRESSION_1 = [("seed", "<u8"), ("ts", "<i8"), ("arm", "<u4")]  # In format 1.


@functools.cache
def impression_type(width: int, detailed: bool) -> np.dtype[np.void]:
    fields: list[Any] = [*ORIGIN, *ID, *IMPRESSION, *DETAILS * detailed]
    return np.dtype([*fields, ("features", "i1", (width,))])


def hash_id(decision_id: str | int) -> bytes:
    return xxh3_128_digest(str(decision_id).encode())[:12]


def hash_name(outcome: str | int) -> int:
    return xxh3_64_intdigest(str(outcome).encode()) & 0xFFFF_FFFF


def window_ms(experiment: Experiment) -> int:
    return max(round(experiment.options.click_window_s * 1000), 1)


def times_ms(impressions: Rows) -> Ints:
    return np.asarray(impressions["second"].astype(np.int64) * 1000 + impressions["ms"])


def event_keys(events: Rows) -> Rows:
    """As ids."""
    keys = np.empty(len(events), ID)
    keys["id"], keys["id_tail"] = events["key"], events["key_tail"]
    return keys


def recast(rows: Rows, kind: np.dtype[np.void]) -> Rows:
    """Fields are matched by name, and those that the rows lack are 0."""
    cast = np.zeros(len(rows), kind)
    for name in set(kind.names or ()).intersection(rows.dtype.names or ()):
        cast[name] = rows[name]
    return cast


def with_times(impressions: Rows, kind: np.dtype[np.void]) -> Rows:
    """From rows that hold the time as `ts`, in milliseconds."""
    rows = recast(impressions, kind)
    rows["second"], rows["ms"] = np.divmod(np.maximum(impressions["ts"], 0), 1000)
    return rows


def upgraded_clicks(stored: bytes) -> Rows:
    """From format 1."""
    events = recast(np.frombuffer(stored, [*ORIGIN, *ID, *_TIMES_AND_VALUE]), EVENT)
    events["key"], events["key_tail"] = events["id"], events["id_tail"]
    return events


class Source(Struct, array_like=True):
    """An input partition. Every row before `end` is in this block or an earlier one."""

    topic: str
    partition: int
    epoch: int  # Rises when the partition is read afresh, and its offsets may mean other records.
    end: int
    watermark_ms: int  # Nothing after `end` was published before this time.


class Reject(Struct, array_like=True):
    source: int
    offset: int
    kind: EventKind
    reason: str
    message: str
    at_ms: int
    original: bytes
    # Of an impression whose id could be read: its clicks are dead-lettered with it.
    decision_id: str | None = None
    click_until_ms: int = 0
    item: int | None = None  # Its place in a record that lists several impressions.


class Block(Struct, kw_only=True, omit_defaults=True):
    format: int
    sent_ms: int
    grace_ms: int
    wait_ms: int = 0  # How much longer than the grace an event waits for its impression.
    partitions: dict[str, int] = {}  # Every input topic's count, so that none is overlooked.
    sources: list[Source] = []
    redriven: bool = False  # Dead letters, sent again: offsets and lateness do not apply.
    detailed: bool = False  # The impressions have `DETAILS`.
    impressions: dict[int, bytes] = {}  # By the width of their features.
    events: bytes = msgspec.field(default=b"", name="clicks")  # Clicks and outcomes.
    records: list[bytes] = msgspec.field(default_factory=list, name="click_records")
    texts: list[bytes] = []  # Each outcome as plain JSON, which is all that is kept while it waits.
    skipped: bytes = b""
    rejects: list[Reject] = []  # Of items of one record, only the first holds the original.

    def impression_rows(self) -> list[Rows]:
        tables = self.impressions.items()
        return [np.frombuffer(rows, impression_type(w, self.detailed)) for w, rows in tables]

    def event_rows(self) -> Rows:
        return np.frombuffer(self.events, EVENT)

    def skipped_rows(self) -> Rows:
        return np.frombuffer(self.skipped, SKIPPED)

    def whole_rejects(self) -> Iterator[Reject]:
        original = b""
        for reject in self.rejects:
            original = original if reject.item and not reject.original else reject.original
            yield replace(reject, original=original)


class BadBlock(Exception):
    """The record is not a block that intake wrote."""


class NewerBlock(Exception):
    """A later release wrote this block, and only it may apply it."""


class _Versioned(Struct):
    format: int


_blocks = msgspec.msgpack.Decoder(Block)
_versions = msgspec.msgpack.Decoder(_Versioned)
encode = msgspec.msgpack.encode


def decode(record: bytes) -> Block:
    try:
        if _versions.decode(record).format > FORMAT:
            raise NewerBlock
        block = _blocks.decode(record)
        if not all(0 <= width < 1024 for width in block.impressions):
            raise ValueError("impossible feature width")
        _check(block := _upgraded(block) if block.format < FORMAT else block)
    except (ValueError, OverflowError, RecursionError) as error:
        raise BadBlock(str(error)) from None
    return block


def experiment_numbers(block: Block) -> set[int]:
    arms = [np.unique(rows["arm"] >> ARM_BITS) for rows in block.impression_rows()]
    return {number for numbers in arms for number in numbers.tolist()}


def _upgraded(block: Block) -> Block:
    """From format 1. Its probabilities are left out: it did not say how many arms had a chance."""
    impressions = {}
    for width, packed in block.impressions.items():
        fields: list[Any] = [*ORIGIN, *ID, *IMPRESSION_1, ("inverse_p", "<u4")]
        rows = np.frombuffer(packed, [*fields, ("features", "i1", (width,))])
        impressions[width] = with_times(rows, impression_type(width, False)).tobytes()
    return replace(
        block,
        impressions=impressions,
        events=upgraded_clicks(block.events).tobytes(),
        texts=[b""] * len(block.records),
        skipped=recast(np.frombuffer(block.skipped, [*ORIGIN, ("late", "?")]), SKIPPED).tobytes(),
    )


def _check(block: Block) -> None:
    events = block.event_rows()
    if not len(events) == len(block.records) == len(block.texts):
        raise ValueError("events and their records differ in number")
    tables = [*block.impression_rows(), events, block.skipped_rows()]
    used = [int(rows["source"].max()) for rows in tables if len(rows)]
    if not all(0 <= n < len(block.sources) for n in [*used, *(r.source for r in block.rejects)]):
        raise ValueError("a row names no source")
