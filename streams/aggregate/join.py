"""One shard's join of clicks and outcomes to impressions, with de-duplication. It does no I/O.

Dispositions depend on the blocks alone: not on a clock, nor on how many blocks share a commit.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import msgspec
import numpy as np

from selector.bandit.arrays import Flags, Ints
from selector.experiments.experiment import Experiment
from selector.kafka.messages import DeadLetter
from selector.store.counts.losses import Orphans
from selector.store.counts.rows import Kind, Rows, Stream, concatenate
from selector.store.shard import Update
from streams.aggregate.definitions import Definitions
from streams.aggregate.increments import Increments
from streams.aggregate.join_state import copy_numbers
from streams.aggregate.letters import Letters, rebuilt_click
from streams.aggregate.matching import Fate, Matcher
from streams.aggregate.states import ID, OPEN, REJECTED, WAITING, States
from streams.aggregate.watermark import Watermarks
from streams.blocks import Block, Event, Reject, event_keys, hash_id

# Without bounds, one id sent a million times makes a chain that long in the hash index.
_MOST_WAITING_COPIES = 8
_MOST_WAITING_OUTCOMES = 1000  # For one decision.


class Join:
    def __init__(
        self,
        experiments: Mapping[int, Experiment],
        watermarks: Watermarks,
        accounting: Mapping[str, int],
        orphans: bytes = b"",
        increments: Callable[[Mapping[int, Experiment]], Increments] = Increments,
    ) -> None:
        self.watermarks, self.accounting = watermarks, dict(accounting)
        self.states, self.definitions = States(watermarks.states), Definitions(experiments)
        self._orphans, self._orphans_stored = Orphans(orphans), orphans
        self._new_increments = partial(increments, experiments)
        self._increments = self._new_increments()

    def apply(self, block: Block) -> list[DeadLetter]:
        """An experiment that the block names and that is not known must have been deleted."""
        self._block, self._letters = block, Letters(block, self.watermarks)
        self._matcher = Matcher(
            self.states, self.definitions, self._increments, block, self.watermarks.horizon_ms
        )
        firsts = self.watermarks.admit(block)

        def unseen(rows: Rows) -> Flags:
            return np.asarray(rows["offset"] >= firsts.take(rows["source"]))

        for rows in block.impression_rows():
            self._take_impressions(rows.compress(unseen(rows)))
        if rejects := [r for r in block.whole_rejects() if r.offset >= firsts[r.source]]:
            self._take_rejects(rejects)
        if len(events := block.event_rows()):
            fresh, clicks = unseen(events), events["kind"] == Event.CLICK
            self._take_events(np.flatnonzero(fresh & clicks))
            self._take_events(np.flatnonzero(fresh & ~clicks))
        if len(skipped := block.skipped_rows()):
            self._take_skipped(skipped.compress(unseen(skipped)))
        self.watermarks.advance(block)
        self._expire()
        return list(self._letters)

    def drain(self) -> Update:
        """What has changed since the last call."""
        states, orphans = self.states, self._orphans.stored
        self.watermarks.states = [name for name, state in states.items() if state.stored]
        update = Update(
            msgspec.msgpack.encode(self.watermarks),
            self._increments.rows(),
            dict(states.segments),
            dict(states.expired),
            None if orphans is self._orphans_stored else orphans,
        )
        self._increments, self._orphans_stored = self._new_increments(), orphans
        states.segments.clear()
        states.expired.clear()
        return update

    def _count(self, **dispositions: Any) -> None:
        for name, count in dispositions.items():
            self.accounting[name] += int(count)

    def _count_fates(self, fates: Ints) -> None:
        counts = np.bincount(fates, minlength=len(Fate))
        self._count(**{fate.name.lower(): counts[fate] for fate in Fate if fate != Fate.OPEN})

    def _take_impressions(self, rows: Rows) -> None:
        fates = self._matcher.impressions(rows)
        self._count(read=len(rows))
        self._count_fates(fates)
        self._retry_waiting(rows)

    def _take_skipped(self, rows: Rows) -> None:
        late = rows.compress(rows["late"])
        self._count(read=len(rows), late=len(late), ignored=len(rows) - len(late))
        self._matcher.count_late_impressions(late["arm"])

    def _take_events(self, places: Ints) -> None:
        """The block's clicks, or its outcomes."""
        if not len(places):
            return
        block, events = self._block, self._block.event_rows().take(places)
        positions = [self.watermarks.position(each.topic, each.partition) for each in block.sources]
        events["source"] = np.array(positions)[events["source"]]
        fates = self._settle(events)
        self._retry_waiting(self._matcher.take_clicked())
        # One that came with its impression is part of that record, and shares its fate.
        own = np.flatnonzero(events["kind"] != Event.INLINE)
        events, places, fates = events.take(own), places[own], fates[own]
        self._count(read=len(events))

        def reject(chosen: Flags, reason: str) -> None:
            for event, place in zip(events[chosen], places[chosen], strict=True):
                self._letters.add_event(event, reason, block.records[place], rebuilt=False)

        reject(fates == Fate.REJECTED, "unknown_outcome")
        left = fates == Fate.OPEN
        if (follows := left & self.states[REJECTED].has(events)).any():
            follows &= ~self.states.has(OPEN, events)
            reject(follows, "impression_rejected")
            self._count(rejected=follows.sum())
        events, places = events.compress(left & ~follows), places[left & ~follows]
        reject(self._wait(events, places), "too_many_waiting")

    def _settle(self, events: Rows) -> Ints:
        """Counts those whose impression is known. Clicks go first, as outcomes may follow them."""
        fates, clicks = np.empty(len(events), np.int64), events["kind"] == Event.CLICK
        fates[clicks] = self._matcher.clicks(events.compress(clicks))
        fates[~clicks] = self._matcher.outcomes(events.compress(~clicks))
        self._count_fates(fates[events["kind"] != Event.INLINE])
        self._note(Kind.JOINED, events.compress(fates == Fate.COUNTED))
        return fates

    def _wait(self, events: Rows, places: Ints) -> Flags:
        """Returns those for which there is no room.

        An impression may be published as late as its click window ends, so they wait as long.
        """
        if not len(events):
            return np.zeros(0, bool)
        waiting = self.states[WAITING]
        held = waiting.rows(self._waiting_for(events)[1])
        copies = copy_numbers(event_keys(concatenate([held, events])))[len(held) :]
        new = copies < _MOST_WAITING_COPIES
        crowded = np.zeros(len(events), bool)
        before = copy_numbers(concatenate([held, events.compress(new)]))[len(held) :]
        crowded[new] = before >= _MOST_WAITING_OUTCOMES
        crowded &= events["kind"] != Event.CLICK
        kept = np.flatnonzero(new & ~crowded)
        self._count(waiting=len(kept), duplicate=(~new).sum(), rejected=crowded.sum())
        if len(kept):
            since_ms = max(int(events["at"][kept].max()), self.watermarks.watermark_ms)
            texts = [self._block.texts[place] for place in places[kept].tolist()]
            waiting.add(events.take(kept), since_ms + self._block.wait_ms, texts)
        return crowded

    def _waiting_for(self, ids: Rows) -> tuple[Ints, Ints]:
        """What waits for these ids, oldest first: each one's place in `ids`, and its position."""
        waiting = self.states[WAITING]
        if not len(waiting) or not len(ids):
            return np.empty(0, np.int64), np.empty(0, np.int64)
        firsts = np.flatnonzero(copy_numbers(ids) == 0)
        places, positions = waiting.find(ids if len(firsts) == len(ids) else ids.take(firsts))
        order = np.argsort(positions)
        order = order[~waiting.matched(positions[order])]
        return firsts[places[order]], positions[order]

    def _retry_waiting(self, ids: Rows) -> None:
        waiting, (_, positions) = self.states[WAITING], self._waiting_for(ids)
        if not len(positions):
            return
        events = waiting.rows(positions)
        fates = self._settle(events)
        unknown = fates == Fate.REJECTED
        for event, position in zip(events[unknown], positions[unknown], strict=True):
            self._letters.add_event(event, "unknown_outcome", waiting.text(position), rebuilt=True)
        waiting.set_matched(positions[fates != Fate.OPEN])
        self._count(waiting=-(fates != Fate.OPEN).sum())

    def _take_rejects(self, rejects: list[Reject]) -> None:
        self._count(read=len(rejects), rejected=len(rejects))
        named = [each for each in rejects if each.decision_id is not None]
        ids = np.frombuffer(b"".join(hash_id(str(r.decision_id)) for r in named), ID)
        counted = self.states.has(OPEN, ids)
        settled = {reject.decision_id for reject, done in zip(named, counted, strict=True) if done}
        for reject in rejects:
            self._letters.add_reject(reject, counted=reject.decision_id in settled)
        new = np.flatnonzero((copy_numbers(ids) == 0) & ~counted & ~self.states[REJECTED].has(ids))
        if len(new):
            self.states[REJECTED].add(ids[new], max(named[n].click_until_ms for n in new))
            self._reject_waiting(ids[new], [str(named[n].decision_id) for n in new])

    def _reject_waiting(self, ids: Rows, decision_ids: list[str]) -> None:
        waiting, (places, positions) = self.states[WAITING], self._waiting_for(ids)
        for place, position, event in zip(places, positions, waiting.rows(positions), strict=True):
            record = waiting.text(position) or rebuilt_click(event, decision_ids[place])
            self._letters.add_event(event, "impression_rejected", record, rebuilt=True)
        waiting.set_matched(positions)
        self._count(waiting=-len(positions), rejected=len(positions))

    def _expire(self) -> None:
        self.states.seal()
        orphans = self.states[WAITING].unmatched_before(self.watermarks.horizon_ms)
        self._count(waiting=-len(orphans), orphan=len(orphans))
        self._note(Kind.LOST, orphans)
        self.states.expire(self.watermarks.horizon_ms)

    def _note(self, kind: Kind, events: Rows) -> None:
        if len(events):
            self._orphans.add(kind, Stream.CLICKS, events["at"][events["kind"] == Event.CLICK])
            self._orphans.add(kind, Stream.OUTCOMES, events["at"][events["kind"] == Event.OUTCOME])
