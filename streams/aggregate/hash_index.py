"""A ring buffer of rows, with a chained hash index on their ids.

Each row points back to the previous row of its hash bucket. A chain ends where it reaches a dropped
row, so dropping costs nothing.
"""

import secrets
from collections.abc import Iterator

import numpy as np

from selector.bandit.arrays import Ints
from streams.blocks import Rows


class HashIndex:
    """Holds the positions from `first`, which is above zero, up to `end`."""

    def __init__(self, row_type: np.dtype[np.void], needed: int, first: int) -> None:
        bits = (needed - 1).bit_length()
        self.capacity = 1 << bits
        self.first = self.end = first
        self.rows = np.empty(self.capacity, row_type)
        self.matched = np.empty(self.capacity, bool)
        self._steps = np.empty(self.capacity, np.uint32)
        self._newest = np.zeros(self.capacity, np.int64)
        self._shift = np.uint64(64 - bits)
        # Multiply-shift hashing. A secret multiplier keeps chosen ids from sharing one bucket.
        self._multiplier = np.uint64(secrets.randbits(64) | 1)

    @property
    def room(self) -> int:
        return self.capacity - (self.end - self.first)

    def slots(self, positions: Ints) -> Ints:
        return positions & (self.capacity - 1)

    def find(self, ids: Rows) -> Iterator[tuple[Ints, Ints]]:
        """Follows all chains in step. Yields the hits as places in `ids`, and positions."""
        heads, tails = ids["id"], ids["id_tail"]
        pending, positions = np.arange(len(ids)), self._newest[self._buckets(ids)]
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
        previous = self._newest[buckets]
        follows = np.flatnonzero(buckets[1:] == buckets[:-1])
        previous[follows + 1] = positions[follows]
        self._steps[self.slots(positions)] = np.minimum(positions - previous, 2**32 - 1)
        last = np.delete(np.arange(len(rows)), follows)
        self._newest[buckets[last]] = positions[last]

    def _buckets(self, ids: Rows) -> Ints:
        buckets: Ints = ((ids["id"] * self._multiplier) >> self._shift).view(np.int64)
        return buckets
