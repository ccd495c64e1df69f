"""The join's memory: rows found by id, marked once, and dropped oldest first.

Redis holds the rows as a list of chunks, and the worker in rings. Moving millions of rows would
stall the worker, so a ring is never resized: new rows go to a new one, and the old one drains.
"""

from collections import deque
from collections.abc import Iterator

import msgspec
import numpy as np
from msgspec import Struct

from selector.bandit.arrays import Flags, Ints
from streams.aggregate.hash_index import Ring
from streams.blocks import Rows

_NONE = np.empty(0, np.int64)


class _Chunk(Struct, array_like=True):
    deadline_ms: int
    rows: bytes
    marks: bytes  # How far each marked row lies before this chunk's end.


_chunks = msgspec.msgpack.Decoder(_Chunk)


class Ledger:
    """A row's position is its number among all rows ever added."""

    def __init__(self, row_type: np.dtype[np.void], least_capacity: int = 2**16) -> None:
        self._row_type = row_type
        self._least_capacity = least_capacity
        self._rings = [Ring(row_type, least_capacity, first=1)]
        self._sealed: deque[tuple[int, int]] = deque()  # Each chunk's deadline and end.
        self._open_rows: list[bytes] = []
        self._open_marks: list[Ints] = []
        self._open_deadline_ms = 0

    def __len__(self) -> int:
        return self._end - self._rings[0].first

    @property
    def stored(self) -> bool:
        """Whether Redis holds any chunk of it."""
        return bool(self._sealed)

    def find(self, ids: Rows) -> tuple[Ints, Ints]:
        """Every match, as an index into `ids` and a position."""
        if not len(self) or not len(ids):
            return _NONE, _NONE
        found = [each for ring in self._rings for each in ring.find(ids)]
        indexes, positions = zip((_NONE, _NONE), *found, strict=True)
        return np.concatenate(indexes), np.concatenate(positions)

    def has(self, ids: Rows) -> Flags:
        found = np.zeros(len(ids), bool)
        found[self.find(ids)[0]] = True
        return found

    def rows(self, positions: Ints) -> Rows:
        rows = np.empty(len(positions), self._row_type)
        for ring, indexes, slots in self._locate(positions):
            rows.put(indexes, ring.rows.take(slots))
        return rows

    def marked(self, positions: Ints) -> Flags:
        marked = np.empty(len(positions), bool)
        for ring, indexes, slots in self._locate(positions):
            marked[indexes] = ring.marks[slots]
        return marked

    def add(self, rows: Rows, deadline_ms: int) -> None:
        self._append(rows)
        self._open_rows.append(rows.tobytes())
        self._open_deadline_ms = max(self._open_deadline_ms, deadline_ms)

    def mark(self, positions: Ints) -> None:
        if len(positions):
            self._set_marks(positions)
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
        self._append(np.frombuffer(chunk.rows, self._row_type))
        self._set_marks(self._end - np.frombuffer(chunk.marks, "<u4").astype(np.int64))
        self._sealed.append((chunk.deadline_ms, self._end))

    def expire(self, horizon_ms: int) -> tuple[int, int]:
        """Drops the chunks that are due. Returns how many, and how many unmarked rows they held."""
        chunks = kept_from = 0
        while self._sealed and self._sealed[0][0] < horizon_ms:
            chunks, kept_from = chunks + 1, self._sealed.popleft()[1]
        if not chunks:
            return 0, 0
        unmarked = int((~self.marked(np.arange(self._rings[0].first, kept_from))).sum())
        if self._rings[-1].capacity > max(8 * (self._end - kept_from), self._least_capacity):
            self._start_ring(2 * (self._end - kept_from))
        self._rings[:-1] = [ring for ring in self._rings[:-1] if ring.end > kept_from]
        self._rings[0].first = kept_from
        return chunks, unmarked

    @property
    def _end(self) -> int:
        return self._rings[-1].end

    def _append(self, rows: Rows) -> None:
        if len(rows) > self._rings[-1].room:
            self._start_ring(len(self) + len(rows))
        if len(rows):
            self._rings[-1].append(rows)

    def _start_ring(self, needed: int) -> None:
        self._rings.append(Ring(self._row_type, max(needed, self._least_capacity), self._end))

    def _set_marks(self, positions: Ints) -> None:
        for ring, _, slots in self._locate(positions):
            ring.marks[slots] = True

    def _locate(self, positions: Ints) -> Iterator[tuple[Ring, Ints, Ints]]:
        """Each ring, with the indexes of the positions that it holds, and their slots."""
        for ring in self._rings if len(positions) else ():
            indexes = np.flatnonzero((positions >= ring.first) & (positions < ring.end))
            yield ring, indexes, ring.slots(positions[indexes])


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
