"""Every experiment's name, state and need of attention: what lists are filtered and paged by."""

import asyncio
import base64
import heapq
import time
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import batched
from operator import attrgetter
from typing import NamedTuple

from msgspec import Struct

from selector.analysis.report.schema import State
from selector.analysis.report.summary import REOPENED_S, attention_of, state_of
from selector.errors import AdpickError
from selector.experiments.experiment import Experiment
from selector.experiments.patterns import matcher
from selector.store.feed import Flags

_CHUNK = 5000  # Entries looked at between selects: about 2 ms.
_ATTENTION, _OPEN, _ARCHIVED = "012"  # Ranks, in a list's order.
_STROKES = str.maketrans("ıøłđħ", "ioldh")


class Entry(NamedTuple):
    rank: str
    name: str
    folded: str
    state: State
    attention: tuple[str, ...]

    def cursor(self) -> str:
        return base64.urlsafe_b64encode((self.rank + self.name).encode()).decode().rstrip("=")


class Counts(Struct):
    """Of all the experiments that the caller may see, whatever the filters."""

    experiments: int
    attention: int  # Those that need any.
    states: dict[str, int]
    kinds: dict[str, int]  # Of attention.


@dataclass(frozen=True)
class Query:
    scope: str | None = None  # The token's pattern of names, if it has one.
    state: State | None = None
    text: str = ""
    attention: bool = False
    kind: str = ""


class Directory:
    def __init__(self) -> None:
        self._entries: dict[str, Entry] = {}
        self._reopened: dict[str, tuple[float, Experiment, Flags]] = {}  # With when that lapses.

    def put(self, experiment: Experiment, flags: Flags) -> None:
        name, attention = experiment.name, attention_of(experiment, flags.warnings, time.time())
        rank = _ATTENTION if attention else _ARCHIVED if experiment.archived else _OPEN
        state = state_of(experiment, flags.measuring)
        self._entries[name] = Entry(rank, name, fold(name), state, attention)
        self._reopened.pop(name, None)
        if experiment.reopened and "reopened" in attention:
            self._reopened[name] = experiment.reopened.at + REOPENED_S, experiment, flags

    def remove(self, name: str) -> None:
        self._entries.pop(name, None)
        self._reopened.pop(name, None)

    async def search(self, query: Query) -> tuple[list[Entry], Counts]:
        """The entries that match, in no order."""
        now, text = time.time(), fold(query.text.strip())
        for _, experiment, flags in [each for each in self._reopened.values() if each[0] <= now]:
            self.put(experiment, flags)
        allows = None if query.scope is None else matcher(query.scope)
        found: list[Entry] = []
        seen: Counter[tuple[State, tuple[str, ...]]] = Counter()
        for chunk in batched(list(self._entries.values()), _CHUNK, strict=False):
            allowed = [e for e in chunk if allows(e.name)] if allows else chunk
            seen.update(map(attrgetter("state", "attention"), allowed))
            found += _matching(allowed, query, text)
            await asyncio.sleep(0)
        return found, _counts(seen)


async def page_of(entries: list[Entry], cursor: str, limit: int) -> tuple[list[Entry], str | None]:
    """The first entries after the cursor, and the cursor of the next page if there is one."""
    after, first = _position(cursor), list[Entry]()
    for chunk in batched(entries, _CHUNK, strict=False):
        first = heapq.nsmallest(limit + 1, [*first, *(e for e in chunk if e[:2] > after)])
        await asyncio.sleep(0)
    return first[:limit], first[limit - 1].cursor() if len(first) > limit else None


def fold(text: str) -> str:
    """Without case or accents."""
    if not text.isascii():
        letters = unicodedata.normalize("NFKD", text).casefold()
        return "".join(c for c in letters if not unicodedata.combining(c)).translate(_STROKES)
    return text if text.islower() else text.lower()  # Most names then need no copy.


def _matching(entries: Iterable[Entry], query: Query, text: str) -> list[Entry]:
    state, kind, any_entry = query.state, query.kind, not query.attention
    return [
        each
        for each in entries
        if text in each.folded
        and (state is None or state == each.state)
        and (not kind or kind in each.attention)
        and (any_entry or each.attention)
    ]


def _counts(seen: Counter[tuple[State, tuple[str, ...]]]) -> Counts:
    states, kinds = Counter[str](), Counter[str]()
    for (state, attention), count in seen.items():
        states[state] += count
        kinds.update(dict.fromkeys(attention, count))
    needing = sum(count for (_, attention), count in seen.items() if attention)
    return Counts(seen.total(), needing, dict(states), dict(kinds))


def _position(cursor: str) -> tuple[str, str]:
    try:
        text = base64.b64decode(cursor + "=" * (-len(cursor) % 4), "-_", validate=True).decode()
    except ValueError:
        text = "?"
    if text[:1] not in ("", _ATTENTION, _OPEN, _ARCHIVED):
        raise AdpickError("cursor must be the `next` of an earlier page")
    return text[:1], text[1:]
