"""The rules by which an impression, a click or an outcome counts, given the join's state."""

from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from selector.bandit.arrays import Flags, Ints
from selector.bandit.counts.tally import CLICK, VALUE
from selector.bandit.rules import BUILT_IN
from selector.kafka.topics import REDRIVE_S
from selector.store.counts.rows import VALUE_SCALE, Rows, Stream, concatenate
from streams.aggregate.definitions import DELETED, Definitions
from streams.aggregate.increments import Increments
from streams.aggregate.join_state import JoinState, copy_numbers
from streams.aggregate.states import CLICKED, ID, OPEN, REJECTED, SEEN, States, row_type
from streams.blocks import NO_VALUE, Block, event_keys, recast, times_ms

_REDRIVEN_MS = (REDRIVE_S + 86_400) * 1000  # As long as the letters last, and a day to spare.


class Fate(IntEnum):
    """All but the first are dispositions."""

    OPEN = 0  # What it follows has not come.
    COUNTED = 1
    DUPLICATE = 2
    LATE = 3
    IGNORED = 4  # Its experiment was deleted.
    REJECTED = 5  # Its experiment has no such outcome.


@dataclass
class Matcher:
    """For one block. Each public method counts what it can, and gives every row's `Fate`."""

    states: States
    definitions: Definitions
    increments: Increments
    block: Block
    horizon_ms: int
    _clicked: list[Rows] = field(default_factory=list)

    def impressions(self, rows: Rows) -> Ints:
        windows = self.definitions.click_windows_ms(rows)
        deadlines = times_ms(rows) + windows
        # An earlier copy of one this old may have been dropped already.
        late = (deadlines < self.horizon_ms) & (not self.block.redriven)
        fates = _fates(rows, windows, late, self.states.has(OPEN, rows))
        self.count_late_impressions(rows["arm"][fates == Fate.LATE])
        if not (new := fates == Fate.COUNTED).all():
            rows, windows, deadlines = rows.compress(new), windows[new], deadlines[new]
        self.increments.add_impressions(rows)
        redriven = self.states[REJECTED].has(rows) | self.block.redriven
        self._keep(OPEN, rows, windows, deadlines, redriven)
        return fates

    def count_late_impressions(self, arms: Ints) -> None:
        """As of now, since their own times may be what is wrong with them."""
        seconds = np.full(len(arms), self.block.sent_ms // 1000)
        self.increments.add_late(arms, seconds, Stream.IMPRESSIONS)

    def clicks(self, events: Rows) -> Ints:
        fates = np.full(len(events), Fate.OPEN)
        for state, redriven in self.states.of(OPEN):
            places, positions = _first_matches(state, events, fates)
            if not len(places):
                continue
            clicks, impressions = events.take(places), state.rows(positions)
            windows = self.definitions.click_windows_ms(impressions)
            delays = np.maximum(clicks["ts"] - times_ms(impressions), 0)
            fates[places] = found = _fates(
                clicks, windows, delays > windows, state.matched(positions)
            )
            self._count_late(impressions, found, Stream.CLICKS)
            new = np.flatnonzero(found == Fate.COUNTED)
            state.set_matched(positions[new])
            self._count_clicks(impressions.take(new), clicks["value"][new], delays[new], redriven)
        return fates

    def outcomes(self, events: Rows) -> Ints:
        fates = np.full(len(events), Fate.OPEN)
        for role in (CLICKED, OPEN):
            for state, redriven in self.states.of(role):
                places, positions = _first_matches(state, events, fates)
                if len(places):
                    clicked = state.matched(positions) | (role == CLICKED)
                    found = events.take(places), state.rows(positions), clicked, redriven
                    fates[places] = self._match_outcomes(*found)
        return fates

    def take_clicked(self) -> Rows:
        """The ids clicked since the last call, of those that an outcome may follow."""
        ids, self._clicked = concatenate([np.empty(0, ID), *self._clicked]), []
        return ids

    def _count_clicks(self, impressions: Rows, values: Ints, delays: Ints, redriven: bool) -> None:
        ones, names = np.ones(len(values), np.int64), impressions.dtype.names or ()
        self.increments.add_outcomes(
            impressions, ones * BUILT_IN.index(CLICK), ones * VALUE_SCALE, delays
        )
        values = np.where(values == NO_VALUE, impressions["bid"] if "bid" in names else 0, values)
        valued, windows = self.definitions.of_clicks(impressions)
        if (valued := valued | (values != 0)).any():
            worth = ones[valued] * BUILT_IN.index(VALUE), values[valued], delays[valued]
            self.increments.add_outcomes(impressions.compress(valued), *worth)
        if (followed := windows > 0).any():
            rows = recast(impressions, row_type(f"{CLICKED}0:{impressions['features'].shape[1]}+"))
            rows["click_delay_ms"] = delays
            rows, windows = rows.compress(followed), windows[followed]
            self._keep_from(
                CLICKED, rows, rows, times_ms(rows) + delays[followed], windows, redriven
            )
            self._clicked.append(recast(rows, ID))

    def _match_outcomes(
        self, events: Rows, impressions: Rows, clicked: Flags, redriven: bool
    ) -> Ints:
        """A click from before the outcome was defined left no time, so the impression's is used."""
        numbers, after_click, windows = self.definitions.of_outcomes(impressions, events["name"])
        click_windows = self.definitions.click_windows_ms(impressions)
        since = shown = times_ms(impressions)
        if "click_delay_ms" in (impressions.dtype.names or ()):
            since = shown + impressions["click_delay_ms"] * after_click
        late = events["ts"] > since + windows
        if not (redriven and self.block.redriven):  # Or the key of a copy may have been dropped.
            late |= since + np.maximum(windows, click_windows) < self.horizon_ms
        keys, ready = event_keys(events), (numbers > 0) & (clicked | ~after_click)
        fates = _fates(keys, click_windows, late | ~ready, self.states.has(SEEN, keys))
        fates[~ready & (fates != Fate.IGNORED)] = Fate.OPEN
        fates[(numbers == 0) & (fates != Fate.IGNORED)] = Fate.REJECTED
        self._count_late(impressions, fates, Stream.OUTCOMES)
        new = np.flatnonzero(fates == Fate.COUNTED)
        impressions, delays = impressions.take(new), np.maximum(events["ts"] - shown, 0)[new]
        self.increments.add_outcomes(impressions, numbers[new], events["value"][new], delays)
        self._keep_from(SEEN, keys.take(new), impressions, since[new], windows[new], redriven)
        return fates

    def _count_late(self, impressions: Rows, fates: Ints, stream: Stream) -> None:
        late = impressions.compress(fates == Fate.LATE)
        self.increments.add_late(late["arm"], late["second"], stream)

    def _keep_from(
        self, role: str, rows: Rows, impressions: Rows, since: Ints, windows: Ints, redriven: bool
    ) -> None:
        """For the click window at least, since an impression may come that late."""
        lives = np.maximum(windows, self.definitions.click_windows_ms(impressions))
        self._keep(role, rows, lives, since + lives, np.full(len(rows), redriven))

    def _keep(self, role: str, rows: Rows, lives: Ints, deadlines: Ints, redriven: Flags) -> None:
        if redriven.any():
            deadlines = np.maximum(deadlines, (self.block.sent_ms + _REDRIVEN_MS) * redriven)
            lives = lives * ~redriven
        self.states.keep(role, rows, lives, deadlines)


def _fates(ids: Rows, click_windows_ms: Ints, late: Flags, seen: Flags) -> Ints:
    """Of copies that disagree, the first that is in time counts."""
    fates = np.where(seen, Fate.DUPLICATE, Fate.COUNTED)
    fates[late], fates[click_windows_ms == DELETED] = Fate.LATE, Fate.IGNORED
    new = np.flatnonzero(fates == Fate.COUNTED)
    fates[new[copy_numbers(ids if len(new) == len(ids) else ids.take(new)) > 0]] = Fate.DUPLICATE
    return fates


def _first_matches(state: JoinState, events: Rows, fates: Ints) -> tuple[Ints, Ints]:
    """The places of the open events that have a row in the state, in order, and its position."""
    places, positions = state.find(events)
    places, firsts = np.unique(places, return_index=True)
    unsettled = fates[places] == Fate.OPEN
    return places[unsettled], positions[firsts[unsettled]]
