"""The join's state: rows that are found by id, matched at most once, and expire oldest first.

Redis holds them as a log of segments, and the worker in hash indexes. Rehashing millions of rows
would stall the worker, so an index is never resized: new rows go to a new one, and the old drains.
"""

from collections import deque
from collections.abc import Iterator

import msgspec
import numpy as np
from msgspec import Struct

from selector.bandit.arrays import Flags, Ints
from streams.aggregate.hash_index import HashIndex
from streams.blocks import Rows

_NONE = np.empty(0, np.int64)


class _Segment(Struct, array_like=True):
    deadline_ms: int
    rows: bytes
    matches: bytes  # How far each matched row lies before this segment's end.


_segments = msgspec.msgpack.Decoder(_Segment)


class JoinState:
    """A row's position is its number among all rows ever added."""

    def __init__(self, row_type: np.dtype[np.void], least_capacity: int = 2**16) -> None:
        self._row_type = row_type
        self._least_capacity = least_capacity
        self._indexes = [HashIndex(row_type, least_capacity, first=1)]
        self._sealed: deque[tuple[int, int]] = deque()  # Each segment's deadline and end.
        self._open_rows: list[bytes] = []
        self._open_matches: list[Ints] = []
        self._open_deadline_ms = 0

    def __len__(self) -> int:
        return self._end - self._indexes[0].first

    @property
    def stored(self) -> bool:
        """Whether Redis holds any segment of it."""
        return bool(self._sealed)

    def find(self, ids: Rows) -> tuple[Ints, Ints]:
        """Every row with one of the ids, as a place in `ids` and a position."""
        if not len(self) or not len(ids):
            return _NONE, _NONE
        found = [each for index in self._indexes for each in index.find(ids)]
        places, positions = zip((_NONE, _NONE), *found, strict=True)
        return np.concatenate(places), np.concatenate(positions)

    def has(self, ids: Rows) -> Flags:
        found = np.zeros(len(ids), bool)
        found[self.find(ids)[0]] = True
        return found

    def rows(self, positions: Ints) -> Rows:
        rows = np.empty(len(positions), self._row_type)
        for index, places, slots in self._locate(positions):
            rows.put(places, index.rows.take(slots))
        return rows

    def matched(self, positions: Ints) -> Flags:
        matched = np.empty(len(positions), bool)
        for index, places, slots in self._locate(positions):
            matched[places] = index.matched[slots]
        return matched

    def add(self, rows: Rows, deadline_ms: int) -> None:
        self._append(rows)
        self._open_rows.append(rows.tobytes())
        self._open_deadline_ms = max(self._open_deadline_ms, deadline_ms)

    def set_matched(self, positions: Ints) -> None:
        if len(positions):
            self._flag(positions)
            self._open_matches.append(positions)

    def seal(self) -> bytes | None:
        """The segment that holds what changed since the last one, if anything did."""
        if not (self._open_rows or self._open_matches):
            return None
        matches = (self._end - np.concatenate([_NONE, *self._open_matches])).astype("<u4")
        segment = _Segment(self._open_deadline_ms, b"".join(self._open_rows), matches.tobytes())
        self._sealed.append((segment.deadline_ms, self._end))
        self._open_rows, self._open_matches, self._open_deadline_ms = [], [], 0
        return msgspec.msgpack.encode(segment)

    def restore(self, sealed: bytes) -> None:
        segment = _segments.decode(sealed)
        self._append(np.frombuffer(segment.rows, self._row_type))
        self._flag(self._end - np.frombuffer(segment.matches, "<u4").astype(np.int64))
        self._sealed.append((segment.deadline_ms, self._end))

    def expire(self, horizon_ms: int) -> tuple[int, int]:
        """Drops the segments that are due. Returns their number, and that of unmatched rows."""
        segments = kept_from = 0
        while self._sealed and self._sealed[0][0] < horizon_ms:
            segments, kept_from = segments + 1, self._sealed.popleft()[1]
        if not segments:
            return 0, 0
        unmatched = int((~self.matched(np.arange(self._indexes[0].first, kept_from))).sum())
        # Memory is given back once the newest index is less than an eighth full.
        if self._indexes[-1].capacity > max(8 * (self._end - kept_from), self._least_capacity):
            self._start_index(2 * (self._end - kept_from))
        self._indexes[:-1] = [index for index in self._indexes[:-1] if index.end > kept_from]
        self._indexes[0].first = kept_from
        return segments, unmatched

    @property
    def _end(self) -> int:
        return self._indexes[-1].end

    def _append(self, rows: Rows) -> None:
        if len(rows) > self._indexes[-1].room:
            self._start_index(len(self) + len(rows))
        if len(rows):
            self._indexes[-1].append(rows)

    def _start_index(self, needed: int) -> None:
        capacity = max(needed, self._least_capacity)
        self._indexes.append(HashIndex(self._row_type, capacity, self._end))

    def _flag(self, positions: Ints) -> None:
        for index, _, slots in self._locate(positions):
            index.matched[slots] = True

    def _locate(self, positions: Ints) -> Iterator[tuple[HashIndex, Ints, Ints]]:
        """Each index, with the places in `positions` of the rows that it holds, and their slots."""
        for index in self._indexes if len(positions) else ():
            places = np.flatnonzero((positions >= index.first) & (positions < index.end))
            yield index, places, index.slots(positions[places])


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
