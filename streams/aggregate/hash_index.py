"""A ring buffer of rows, with a chained hash index on their ids.

Each row points back to the previous row of its hash bucket. A chain ends where it reaches a dropped
row, so dropping costs nothing. Only the pages that hold live rows take memory.
"""

import mmap
import secrets
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from selector.bandit.arrays import Ints
from selector.store.counts.rows import Rows


class HashIndex:
    """Holds the positions from `first`, which is above zero, up to `end`."""

    def __init__(self, row_type: np.dtype[np.void], needed: int, first: int) -> None:
        bits = (max(needed, mmap.PAGESIZE) - 1).bit_length()  # A ring is then whole pages.
        self.capacity = 1 << bits
        self.first = self.end = first
        self._base = first - 1
        self._pages: list[mmap.mmap] = []
        self.rows, self.matched = self._ring(row_type), self._ring(np.dtype(bool))
        self._steps = self._ring(np.dtype(np.uint32))
        self._newest = np.zeros(self.capacity, np.uint32)  # Each bucket's position, less the base.
        self._shift = np.uint64(64 - bits)
        # Multiply-shift hashing. A secret multiplier keeps chosen ids from sharing one bucket.
        self._multiplier = np.uint64(secrets.randbits(64) | 1)

    @property
    def room(self) -> int:
        return min(self.capacity - (self.end - self.first), 2**32 - (self.end - self._base))

    def drop_before(self, first: int) -> None:
        """Frees the pages that hold only dropped rows. The ring may have come round to some."""
        start = max(self.first - mmap.PAGESIZE, self.end - self.capacity, 0)
        self.first = first
        for pages in self._pages:
            size = len(pages) // self.capacity
            begin, end = -(-start * size // mmap.PAGESIZE), first * size // mmap.PAGESIZE
            while begin < end:
                offset = begin * mmap.PAGESIZE % len(pages)
                length = min((end - begin) * mmap.PAGESIZE, len(pages) - offset)
                pages.madvise(mmap.MADV_DONTNEED, offset, length)
                begin += length // mmap.PAGESIZE

    def slots(self, positions: Ints) -> Ints:
        return positions & (self.capacity - 1)

    def find(self, ids: Rows) -> Iterator[tuple[Ints, Ints]]:
        """Follows all chains in step. Yields the hits as places in `ids`, and positions."""
        heads, tails = ids["id"], ids["id_tail"]
        pending, positions = np.arange(len(ids)), self._heads(self._buckets(ids))
        while len(live := np.flatnonzero(positions >= self.first)):
            pending, positions = pending[live], positions[live]
            slots = self.slots(positions)
            if len(same := np.flatnonzero(self.rows["id"][slots] == heads[pending])):
                same = same[self.rows["id_tail"][slots[same]] == tails[pending[same]]]
                yield pending[same], positions[same]
            positions = positions - self._steps[slots]

    def append(self, rows: Rows) -> None:
        positions = np.arange(self.end, self.end + len(rows))
        self.rows.put(self.slots(positions), rows)
        self.matched[self.slots(positions)] = False
        self.end += len(rows)

        # Chain each row to the one before it in its bucket: in this batch, or else from before.
        ordered = np.sort(self._buckets(rows) << 31 | np.arange(len(rows)))
        buckets, positions = ordered >> 31, positions[ordered & (2**31 - 1)]
        previous = self._heads(buckets)
        follows = np.flatnonzero(buckets[1:] == buckets[:-1])
        previous[follows + 1] = positions[follows]
        self._steps[self.slots(positions)] = positions - previous
        last = np.delete(np.arange(len(rows)), follows)
        self._newest[buckets[last]] = positions[last] - self._base

    def _ring(self, kind: np.dtype[Any]) -> NDArray[Any]:
        self._pages.append(mmap.mmap(-1, self.capacity * kind.itemsize, flags=mmap.MAP_PRIVATE))
        return np.frombuffer(self._pages[-1], kind)

    def _heads(self, buckets: Ints) -> Ints:
        return self._newest[buckets].astype(np.int64) + self._base

    def _buckets(self, ids: Rows) -> Ints:
        buckets: Ints = ((ids["id"] * self._multiplier) >> self._shift).view(np.int64)
        return buckets
