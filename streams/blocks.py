"""The block format: a shard's share of one round of input, hashed and packed into rows.

A block records what intake decided about each record, so applying it later gives the same result.
"""

import functools
import struct
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray
from xxhash import xxh3_128_digest

from selector.events.schema import EventKind
from selector.experiments.experiment import Experiment
from selector.store.aggregates import ARM_BITS

FORMAT = 1
MAX_BLOCK_BYTES = 900_000  # Brokers accept 1 MiB by default.

Rows = NDArray[np.void]

# Every row begins with where it came from: a position in `Block.sources`, and an offset.
_ORIGIN = [("source", "<u2"), ("offset", "<i8")]
# 96 bits of the hash of the decision id. Among 10⁹ ids, any two collide with probability 10⁻¹¹.
ID = [("id", "<u8"), ("id_tail", "<u4")]
_IMPRESSION = [("seed", "<u8"), ("ts", "<i8"), ("arm", "<u4"), ("inverse_p", "<u4")]

CLICK = np.dtype([*_ORIGIN, *ID, ("ts", "<i8"), ("at", "<i8"), ("value", "<i8")])
SKIPPED = np.dtype([*_ORIGIN, ("late", "?")])  # Either late or ignored.

pack_impression = struct.Struct("<Hq12sQqII").pack
pack_click = struct.Struct("<Hq12sqqq").pack
pack_skipped = struct.Struct("<Hq?").pack


@functools.cache
def impression_type(width: int) -> np.dtype[np.void]:
    fields: list[Any] = [*_ORIGIN, *ID, *_IMPRESSION, ("features", "i1", (width,))]
    return np.dtype(fields)


def hash_id(decision_id: str | int) -> bytes:
    return xxh3_128_digest(str(decision_id).encode())[:12]


def window_ms(experiment: Experiment) -> int:
    return round(experiment.options.click_window_s * 1000)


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


class Block(Struct, kw_only=True, omit_defaults=True):
    format: int
    sent_ms: int
    grace_ms: int
    partitions: dict[str, int] = {}  # Every input topic's count, so that none is overlooked.
    sources: list[Source] = []
    redriven: bool = False  # Dead letters, sent again: offsets and lateness do not apply.
    impressions: dict[int, bytes] = {}  # By the width of their features.
    clicks: bytes = b""
    click_records: list[bytes] = []
    skipped: bytes = b""
    rejects: list[Reject] = []

    def impression_rows(self) -> list[Rows]:
        return [np.frombuffer(rows, impression_type(w)) for w, rows in self.impressions.items()]

    def click_rows(self) -> Rows:
        return np.frombuffer(self.clicks, CLICK)

    def skipped_rows(self) -> Rows:
        return np.frombuffer(self.skipped, SKIPPED)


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
        _check(block)
    except (ValueError, OverflowError, RecursionError) as error:
        raise BadBlock(str(error)) from None
    return block


def experiment_numbers(block: Block) -> set[int]:
    arms = [np.unique(rows["arm"] >> ARM_BITS) for rows in block.impression_rows()]
    return {number for numbers in arms for number in numbers.tolist()}


def _check(block: Block) -> None:
    clicks = block.click_rows()
    if len(clicks) != len(block.click_records):
        raise ValueError("clicks and their records differ in number")
    if not all(0 <= width < 1024 for width in block.impressions):
        raise ValueError("impossible feature width")
    tables = [*block.impression_rows(), clicks, block.skipped_rows()]
    used = [int(rows["source"].max()) for rows in tables if len(rows)]
    if not all(0 <= n < len(block.sources) for n in [*used, *(r.source for r in block.rejects)]):
        raise ValueError("a row names no source")
