"""Groups more data than fits in memory, through temporary files."""

import pickle
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from selector.bandit.arrays import Ints
from selector.store.counts.rows import Rows


class Spool[T]:
    """Items by a whole number, in the order in which they were added."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir()
        self._folder = folder
        self.keys: set[int] = set()

    def add(self, key: int, item: T) -> None:
        self.keys.add(key)
        with (self._folder / str(key)).open("ab") as file:
            pickle.dump(item, file)

    def take(self, key: int) -> Iterator[T]:
        if key in self.keys:
            with (path := self._folder / str(key)).open("rb") as file:
                while file.peek(1):
                    yield pickle.load(file)
            path.unlink()


def scatter(spool: Spool[Rows], keys: Ints, rows: Rows) -> None:
    order = np.argsort(keys, kind="stable")
    distinct, firsts = np.unique(keys[order], return_index=True)
    for key, places in zip(distinct.tolist(), np.split(order, firsts[1:]), strict=False):
        spool.add(key, rows.take(places))
