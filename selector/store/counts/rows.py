"""The aggregate row: a span of time, an arm, a label that says what is summed, and the sums.

A shard keeps two strings of rows for each experiment: its exact counts, and its replicates. Rows
need not be unique or sorted, since readers add up whatever they find. The span is the hull of the
impressions behind the row, in epoch seconds. All of this is part of the stored format.
"""

import functools
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from selector.bandit.arrays import Flags, Ints

Rows = NDArray[np.void]

ARM_BITS = 12  # Holds MAX_ARMS. In a batch of rows, the other 20 bits tell the experiments apart.
HOLDOUT = 2**ARM_BITS - 1  # Held-out units count here, apart from the control arm that they see.

VALUE_SCALE = 1_000_000  # Micros, the usual unit of ad prices. A click is worth one whole.
WEIGHT_SCALE = 2**20  # Of importance weights and their squares.


class Kind(IntEnum):
    IMPRESSIONS = 0  # The group is the stratum.
    OUTCOME = 1  # Likewise.
    BIDS = 2  # Impressions that carried one.
    PAIR = 3  # The group is the rival.
    LOST = 4  # Events that came late or found no impression. The group is their `Stream`.
    JOINED = 5  # Events that did find theirs, likewise.


class Stream(IntEnum):
    IMPRESSIONS = 0
    CLICKS = 1
    OUTCOMES = 2


# The sums of each kind. `Tally` defines them. In a row of replicates, the sums are one for each
# column of the bootstrap, and the group is the moment's place in XᵀX or Xᵀy.
COUNT, LOGGED, GAIN_SQUARES, WEIGHTS, SQUARED_WEIGHTS = range(5)
TOTAL, GAINS, DELAYS_MS, ROOTS = range(1, 5)
WEIGHTED, SQUARED = 1, 2

# A label's bits, from the top: single, 3 of kind, 5 of outcome, and 23 of group.
SINGLE = 2**31  # One event that is not in the rows of replicates. Its seed stands for its COUNT.
GROUPS = 2**23 - 1
SERIES = SINGLE - 1 - GROUPS  # The kind and the outcome.
UNCOMPARED = GROUPS  # The stratum of impressions that could not have gone to every arm.

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


class Stored(NamedTuple):
    """An experiment's strings on one shard, or what is to be appended to them."""

    counts: bytes = b""
    replicates: bytes = b""

    @property
    def size(self) -> int:
        return len(self.counts) + len(self.replicates)

    def followed_by(self, more: Stored) -> Stored:
        return Stored(self.counts + more.counts, self.replicates + more.replicates)


@functools.cache
def row_type(sums: int) -> np.dtype[np.void]:
    header = [(name, "<u4") for name in ("start", "end", "label", "arm")]
    return np.dtype([*header, ("sums", "<i8", (sums,))])


ROW = row_type(5)


def label(kind: Kind, outcome: Ints | int = 0, group: Ints | int = 0) -> Ints:
    return np.asarray(kind << 28 | outcome << 23 | group)


def kinds(rows: Rows) -> Ints:
    return np.asarray(rows["label"] >> 28 & 7)


def outcomes(rows: Rows) -> Ints:
    return np.asarray(rows["label"] >> 23 & 31)


def groups(rows: Rows) -> Ints:
    return np.asarray(rows["label"] & GROUPS)


def singles(rows: Rows) -> Flags:
    return np.asarray(rows["label"] >= SINGLE)


def members(rows: Rows) -> Ints:
    return np.asarray(rows["arm"] >> ARM_BITS, np.int64)


def positions(rows: Rows) -> Ints:
    return np.asarray(rows["arm"] & HOLDOUT, np.int64)


def counts(rows: Rows) -> Ints:
    return np.where(singles(rows), 1, rows["sums"][:, COUNT])


def without_seeds(rows: Rows) -> Rows:
    """Changes single rows, in place, into ordinary ones."""
    rows["sums"][:, COUNT] = counts(rows)
    rows["label"] &= SINGLE - 1
    return rows


def new_rows(arms: Ints, seconds: Ints, labels: Ints, *sums: Ints | int) -> Rows:
    rows = np.zeros(len(arms), ROW)
    rows["start"], rows["end"], rows["label"], rows["arm"] = seconds, seconds + 1, labels, arms
    for column, values in enumerate(sums):
        rows["sums"][:, column] = values
    return rows


def concatenate(tables: Sequence[Rows]) -> Rows:
    """As opaque bytes, which NumPy copies many times faster than fields."""
    kind = tables[0].dtype
    return np.concatenate([each.view(f"V{kind.itemsize}") for each in tables]).view(kind)


def decode(strings: Sequence[Sequence[bytes]], kind: np.dtype[np.void] = ROW) -> Rows:
    """One table for a batch, from each member's strings."""
    rows = np.frombuffer(bytearray().join([part for parts in strings for part in parts]), kind)
    if len(strings) > 1:
        sizes = [sum(map(len, parts)) // kind.itemsize for parts in strings]
        rows["arm"] |= np.repeat(np.arange(len(sizes), dtype=np.uint32) << ARM_BITS, sizes)
    return rows


def encode(rows: Rows) -> dict[int, bytes]:
    """The string of each member that has a row."""
    rows = rows.take(np.argsort(rows["arm"]))
    owners = members(rows)
    rows["arm"] &= HOLDOUT
    firsts = np.flatnonzero(np.diff(owners, prepend=-1))
    edges, packed = (np.append(firsts, len(rows)) * rows.itemsize).tolist(), rows.tobytes()
    spans = zip(owners[firsts].tolist(), edges, edges[1:], strict=False)
    return {member: packed[start:end] for member, start, end in spans}


def runs(arms: Ints, labels: Ints, bins: Ints) -> tuple[Ints, Ints]:
    """An order that brings equal triples together, and where each run of them then begins.

    It sorts by a hash. A collision could only leave two runs where one would do.
    """
    series = arms.astype(np.uint64) << np.uint64(32) | labels.astype(np.uint64)
    order = np.argsort(series * _GOLDEN + bins.astype(np.uint64))
    series, bins = series[order], bins[order]
    changes = (series[1:] != series[:-1]) | (bins[1:] != bins[:-1])
    return order, np.flatnonzero(np.concatenate([[len(order) > 0], changes]))


def hulls(rows: Rows, firsts: Ints, kind: np.dtype[np.void]) -> Rows:
    """A row with empty sums for each run."""
    found = np.zeros(len(firsts), kind)
    found["start"] = np.minimum.reduceat(rows["start"], firsts)
    found["end"] = np.maximum.reduceat(rows["end"], firsts)
    found["label"], found["arm"] = rows["label"][firsts], rows["arm"][firsts]
    return found


def summed(rows: Rows, bins: Ints) -> Rows:
    """One row for each arm, label and bin. None of them may be single."""
    if not len(rows):
        return rows
    order, firsts = runs(rows["arm"], rows["label"], bins)
    rows = rows.take(order)
    found = hulls(rows, firsts, rows.dtype)
    found["sums"] = np.add.reduceat(rows["sums"], firsts)
    return found
