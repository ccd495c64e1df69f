"""The join's state: rows that are found by id, matched at most once, and expire oldest first.

Redis holds them as a log of segments, and the worker in hash indexes. Rehashing millions of rows
would stall the worker, so an index is never resized: new rows go to a new one, and the old drains.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile

import msgspec
import numpy as np
from msgspec import Struct

from selector.bandit.arrays import Flags, Ints
from selector.store.counts.rows import Rows, concatenate
from streams.aggregate.hash_index import HashIndex

_FORMAT = 2
_NONE = np.empty(0, np.int64)


class _Segment(Struct, array_like=True, omit_defaults=True):
    deadline_ms: int
    rows: bytes
    matches: bytes  # How far each matched row lies before this segment's end.
    format: int = 1
    texts: list[bytes] = []  # One for each row, if any has one.


_segments = msgspec.msgpack.Decoder(_Segment)


class JoinState:
    """A row's position is its number among all rows ever added."""

    def __init__(
        self,
        row_type: np.dtype[np.void],
        least_capacity: int = 2**16,
        upgrade: Callable[[bytes], Rows] | None = None,
    ) -> None:
        """`upgrade` reads the rows of a segment in format 1."""
        self._row_type, self._upgrade = row_type, upgrade
        self._texts: dict[int, bytes] = {}  # By position.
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

    def text(self, position: int) -> bytes:
        return self._texts.get(position, b"")

    def add(self, rows: Rows, deadline_ms: int, texts: Sequence[bytes] = ()) -> None:
        self._note(self._end, texts)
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
        rows = b"".join(self._open_rows)
        segment = _Segment(self._open_deadline_ms, rows, matches.tobytes(), _FORMAT)
        if self._texts:
            positions = range(self._end - len(rows) // self._row_type.itemsize, self._end)
            segment.texts = texts if any(texts := list(map(self.text, positions))) else []
        self._sealed.append((segment.deadline_ms, self._end))
        self._open_rows, self._open_matches, self._open_deadline_ms = [], [], 0
        return msgspec.msgpack.encode(segment)

    def restore(self, sealed: Sequence[bytes]) -> None:
        """Many at once: in a long window, most segments hold one row."""
        tables, matches, end = [np.empty(0, self._row_type)], [_NONE], self._end
        for segment in map(_segments.decode, sealed):
            old = segment.format < _FORMAT and self._upgrade
            tables.append(old(segment.rows) if old else np.frombuffer(segment.rows, self._row_type))
            self._note(end, segment.texts)
            end += len(tables[-1])
            self._sealed.append((segment.deadline_ms, end))
            if segment.matches:
                matches.append(end - np.frombuffer(segment.matches, "<u4").astype(np.int64))
        self._append(concatenate(tables))
        self._flag(np.concatenate(matches))

    def unmatched_before(self, horizon_ms: int) -> Rows:
        """The rows that `expire` would drop, and that were never matched."""
        due = [end for _, end in takewhile(lambda each: each[0] < horizon_ms, self._sealed)]
        if not due:
            return np.empty(0, self._row_type)
        positions = np.arange(self._indexes[0].first, due[-1])
        return self.rows(positions[~self.matched(positions)])

    def expire(self, horizon_ms: int) -> int:
        """Drops the segments that are due, and returns their number."""
        segments = kept_from = 0
        while self._sealed and self._sealed[0][0] < horizon_ms:
            segments, kept_from = segments + 1, self._sealed.popleft()[1]
        if not segments:
            return 0
        for position in list(takewhile(lambda each: each < kept_from, self._texts)):
            del self._texts[position]
        # The hash table's memory is given back once the newest index is less than an eighth full.
        if self._indexes[-1].capacity > max(8 * (self._end - kept_from), self._least_capacity):
            self._start_index(2 * (self._end - kept_from))
        self._indexes[:-1] = [index for index in self._indexes[:-1] if index.end > kept_from]
        self._indexes[0].drop_before(kept_from)
        return segments

    def _note(self, first: int, texts: Sequence[bytes]) -> None:
        self._texts.update((position, text) for position, text in enumerate(texts, first) if text)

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
