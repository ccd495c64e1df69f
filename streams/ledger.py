"""The join's memory: rows found by id, marked once, and dropped oldest first.

Rows sit in a ring, and each points back to the previous row of its hash bucket. A chain ends where
it reaches a dropped row, so dropping costs nothing. Redis holds the same rows as a list of chunks.

Rehashing millions of rows would stall the worker. So when the ring is resized, new rows get a new
table of buckets, and the old table serves until its rows have been dropped.
"""

import secrets
from collections import deque
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from selector.bandit.arrays import Flags, Ints
from streams.blocks import Rows

_NONE = np.empty(0, np.int64)


class _Chunk(Struct, array_like=True):
    deadline_ms: int
    rows: bytes
    marks: bytes  # How far each marked row lies before this chunk's end.


_chunks = msgspec.msgpack.Decoder(_Chunk)


class _Buckets:
    def __init__(self, capacity: int) -> None:
        self.newest = np.zeros(capacity, np.int64)  # Each bucket's last row. No row is at 0.
        self.end = 0  # Of the rows that it has been given.
        self._shift = np.uint64(65 - capacity.bit_length())
        # Unknown to whoever chooses the ids, so that they cannot aim them at one bucket.
        self._multiplier = np.uint64(secrets.randbits(64) | 1)

    def of(self, ids: Rows) -> Ints:
        buckets: Ints = ((ids["id"] * self._multiplier) >> self._shift).view(np.int64)
        return buckets


class Ledger:
    """A row's position is its number among all rows ever added."""

    def __init__(self, row_type: np.dtype[np.void], least_capacity: int = 2**16) -> None:
        self.row_type = row_type
        self._least_capacity = least_capacity
        self._first = self._end = 1
        self._sealed: deque[tuple[int, int]] = deque()  # Each chunk's deadline and end.
        self._open_rows: list[bytes] = []
        self._open_marks: list[Ints] = []
        self._open_deadline_ms = 0
        self._rows = np.empty(0, row_type)
        self._marks = np.empty(0, bool)
        self._steps = np.empty(0, np.uint32)  # How far back the previous row of its bucket is.
        self._tables: list[_Buckets] = []
        self._resize(0)

    def __len__(self) -> int:
        return self._end - self._first

    @property
    def stored(self) -> bool:
        """Whether Redis holds any chunk of it."""
        return bool(self._sealed)

    def find(self, ids: Rows) -> tuple[Ints, Ints]:
        """Every match, as an index into `ids` and a position."""
        if not len(self) or not len(ids):
            return _NONE, _NONE
        heads, tails = ids["id"], ids["id_tail"]
        positions = np.concatenate([table.newest[table.of(ids)] for table in self._tables])
        asking = np.tile(np.arange(len(ids)), len(self._tables))
        found_asking, found_positions = [_NONE], [_NONE]
        while len(live := np.flatnonzero(positions >= self._first)):
            asking, positions = asking[live], positions[live]
            slots = positions & self._mask
            if len(same := np.flatnonzero(self._rows["id"][slots] == heads[asking])):
                same = same[self._rows["id_tail"][slots[same]] == tails[asking[same]]]
                found_asking.append(asking[same])
                found_positions.append(positions[same])
            positions = positions - self._steps[slots]
        return np.concatenate(found_asking), np.concatenate(found_positions)

    def has(self, ids: Rows) -> Flags:
        found = np.zeros(len(ids), bool)
        found[self.find(ids)[0]] = True
        return found

    def rows(self, positions: Ints) -> Rows:
        return self._rows.take(positions & self._mask)

    def marked(self, positions: Ints) -> Flags:
        return self._marks.take(positions & self._mask)

    def add(self, rows: Rows, deadline_ms: int) -> None:
        self._append(rows)
        self._open_rows.append(rows.tobytes())
        self._open_deadline_ms = max(self._open_deadline_ms, deadline_ms)

    def mark(self, positions: Ints) -> None:
        if len(positions):
            self._marks[positions & self._mask] = True
            self._open_marks.append(positions)

    def seal(self) -> bytes | None:
        """The chunk that holds what changed since the last one, if anything did."""
        if not (self._open_rows or self._open_marks):
            return None
        marks = (self._end - np.concatenate([_NONE, *self._open_marks])).astype("<u4")
        chunk = _Chunk(self._open_deadline_ms, b"".join(self._open_rows), marks.tobytes())
        self._sealed.append((chunk.deadline_ms, self._end))
        self._open_rows, self._open_marks, self._open_deadline_ms = [], [], 0
        return msgspec.msgpack.encode(chunk)

    def restore(self, sealed: bytes) -> None:
        chunk = _chunks.decode(sealed)
        self._append(np.frombuffer(chunk.rows, self.row_type))
        positions = self._end - np.frombuffer(chunk.marks, "<u4").astype(np.int64)
        self._marks[positions[positions >= self._first] & self._mask] = True
        self._sealed.append((chunk.deadline_ms, self._end))

    def expire(self, horizon_ms: int) -> tuple[int, int]:
        """Drops the chunks that are due. Returns how many, and how many unmarked rows they held."""
        chunks, first = 0, self._first
        while self._sealed and self._sealed[0][0] < horizon_ms:
            chunks, self._first = chunks + 1, self._sealed.popleft()[1]
        if not chunks:
            return 0, 0
        unmarked = self._first - first - int(self.marked(np.arange(first, self._first)).sum())
        self._tables[:-1] = [table for table in self._tables[:-1] if table.end > self._first]
        if len(self._rows) > max(8 * len(self), self._least_capacity):
            self._resize(2 * len(self))
        return chunks, unmarked

    def _append(self, rows: Rows) -> None:
        if not len(rows):
            return
        if len(self) + len(rows) > len(self._rows):
            self._resize(len(self) + len(rows))
        positions = np.arange(self._end, self._end + len(rows))
        slots = positions & self._mask
        self._rows.put(slots, rows)
        self._marks[slots] = False
        table = self._tables[-1]
        table.end = self._end = self._end + len(rows)

        # Chain each row to the one before it in its bucket: in this batch, or else from before.
        ordered = np.sort(table.of(rows) << 31 | np.arange(len(rows)))
        buckets, positions = ordered >> 31, positions[ordered & (2**31 - 1)]
        previous = table.newest[buckets]
        follows = np.flatnonzero(buckets[1:] == buckets[:-1])
        previous[follows + 1] = positions[follows]
        self._steps[positions & self._mask] = np.minimum(positions - previous, 2**32 - 1)
        last = np.delete(np.arange(len(rows)), follows)
        table.newest[buckets[last]] = positions[last]

    def _resize(self, needed: int) -> None:
        capacity = 1 << (max(needed, self._least_capacity) - 1).bit_length()
        self._rows = self._moved(self._rows, capacity)
        self._marks = self._moved(self._marks, capacity)
        self._steps = self._moved(self._steps, capacity)
        self._mask = capacity - 1
        self._tables.append(_Buckets(capacity))

    def _moved(self, ring: NDArray[Any], capacity: int) -> NDArray[Any]:
        moved, position = np.empty(capacity, ring.dtype), self._first
        # As plain bytes: numpy copies structured rows field by field.
        source, target = (each.view(f"V{ring.itemsize}") for each in (ring, moved))
        while position < self._end:
            old, new = position % len(ring), position % capacity
            count = min(self._end - position, len(ring) - old, capacity - new)
            target[new : new + count] = source[old : old + count]
            position += count
        return moved


def copy_numbers(ids: Rows) -> Ints:
    """For each row, how many earlier rows have the same id."""
    heads = np.sort(ids["id"])
    numbers = np.zeros(len(ids), np.int64)
    if (heads[1:] == heads[:-1]).any():
        order = np.lexsort((ids["id_tail"], ids["id"]))
        heads, tails = ids["id"][order], ids["id_tail"][order]
        fresh = np.concatenate([[True], (heads[1:] != heads[:-1]) | (tails[1:] != tails[:-1])])
        places = np.arange(len(ids))
        numbers[order] = places - np.maximum.accumulate(places * fresh)
    return numbers
