"""A shard's join states, by name. The names and their rows are part of the stored format.

Most are named "<role><lifetime>:<feature width>", with a "+" if the rows have details. Lifetime is
log2 of how long the rows are kept, so that those of one state expire in order.
"""

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from selector.bandit.arrays import Flags, Ints
from selector.store.counts.rows import Rows
from streams import blocks
from streams.aggregate.join_state import JoinState

WAITING = "waiting"  # Clicks and outcomes that came before what they follow.
REJECTED = "rejected"  # Ids of impressions that became dead letters.

# The roles.
OPEN = ""  # Impressions whose click window is open.
CLICKED = "clicked-"  # Clicked impressions, for as long as an outcome may follow the click.
SEEN = "seen-"  # The keys of the outcomes that have counted.

# The lifetime of events that were once dead letters, which another redrive could bring again.
REDRIVEN = "redriven"

ID = np.dtype(blocks.ID)


@functools.cache
def row_type(state: str) -> np.dtype[np.void]:
    if state == WAITING:
        return blocks.EVENT
    if state == REJECTED or state.startswith(SEEN):
        return ID
    fields: list[Any] = [*blocks.ID, *blocks.IMPRESSION]
    if state.endswith("+"):
        fields += blocks.COMPARISON if state.startswith(CLICKED) else blocks.DETAILS
    if state.startswith(CLICKED):
        fields.append(("click_delay_ms", "<u4"))
    return np.dtype([*fields, ("features", "i1", (_width(state),))])


def _width(state: str) -> int:
    return int(state.partition(":")[2].removesuffix("+"))


def _upgraded(state: str, stored: bytes) -> Rows:
    """The rows of a segment in format 1."""
    if state == WAITING:
        return blocks.upgraded_clicks(stored)
    if state == REJECTED:
        return np.frombuffer(stored, ID)
    fields: list[Any] = [*blocks.ID, *blocks.IMPRESSION_1, ("features", "i1", (_width(state),))]
    return blocks.with_times(np.frombuffer(stored, fields), row_type(state))


class States(dict[str, JoinState]):
    def __init__(self, stored: Iterable[str]) -> None:
        super().__init__({name: self.__missing__(name) for name in (WAITING, REJECTED, *stored)})
        self.segments: dict[str, list[bytes]] = defaultdict(list)  # Not yet in Redis.
        self.expired: dict[str, int] = defaultdict(int)  # Segments that Redis has yet to drop.

    def __missing__(self, name: str) -> JoinState:
        self[name] = state = JoinState(row_type(name), upgrade=functools.partial(_upgraded, name))
        return state

    def of(self, role: str) -> Iterator[tuple[JoinState, bool]]:
        """The states that hold rows in this role, each with whether they were once dead letters."""
        for name, state in list(self.items()):
            lifetime = name.removeprefix(role).partition(":")[0] if name.startswith(role) else ""
            if (lifetime.isdigit() or lifetime == REDRIVEN) and len(state):
                yield state, lifetime == REDRIVEN

    def has(self, role: str, ids: Rows) -> Flags:
        found = np.zeros(len(ids), bool)
        for state, _ in self.of(role):
            found[state.find(ids)[0]] = True
        return found

    def keep(self, role: str, rows: Rows, lives_ms: Ints, deadlines_ms: Ints) -> None:
        """A life of 0 is that of a redriven event. A row with no details is kept without them."""
        if not len(rows):
            return
        names = rows.dtype.names or ()
        width = rows["features"].shape[1] if "features" in names else 0
        classes = 2 * np.frexp(lives_ms)[1]
        if "group" in names:
            classes += np.any([rows[name] for name, _ in blocks.DETAILS if name in names], axis=0)
        for kind in (kinds := np.flatnonzero(np.bincount(classes)).tolist()):
            name = f"{role}{kind // 2 or REDRIVEN}:{width}{'+' * (kind % 2)}"
            chosen = slice(None) if len(kinds) == 1 else classes == kind
            self[name].add(
                blocks.recast(rows[chosen], row_type(name)), int(deadlines_ms[chosen].max())
            )

    def seal(self) -> None:
        for name, state in self.items():
            if segment := state.seal():
                self.segments[name].append(segment)

    def expire(self, horizon_ms: int) -> None:
        for name, state in self.items():
            if segments := state.expire(horizon_ms):
                self.expired[name] += segments
