"""One shard's join of clicks to impressions, with de-duplication. It does no input or output.

Dispositions depend on the blocks alone: not on a clock, nor on how many blocks share a commit.
"""

import functools
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from selector.bandit.arrays import Flags, Ints
from selector.events.schema import Click
from selector.experiments.experiment import Experiment
from selector.kafka.messages import DeadLetter
from selector.kafka.topics import REDRIVE_S
from selector.store.aggregates import ARM_BITS, VALUE_SCALE
from selector.store.shard import Update
from streams.aggregate.increments import Increments
from streams.aggregate.join_state import JoinState, copy_numbers
from streams.aggregate.watermark import PartitionWatermark, Watermarks
from streams.blocks import CLICK, ID, Block, Reject, Rows, Source, hash_id, window_ms

# The names of the join states. The others hold impressions, and are named "<lifetime>:<feature
# width>". Lifetime is log2 of the click window, so that the rows of one state expire in order.
WAITING = "waiting"  # Clicks that came before their impression.
REJECTED = "rejected"  # Ids of impressions that became dead letters.
# The lifetime of impressions that were once dead letters, which another redrive could bring again.
_REDRIVEN = "redriven"
_REDRIVEN_MS = (REDRIVE_S + 86_400) * 1000  # As long as the letters last, and a day to spare.

_MOST_WAITING_COPIES = 8  # Without a bound, one id sent a million times makes a chain that long.
_TEXT_BYTES = 2000  # A dead letter's preview: about a screen of text.


@functools.cache
def row_type(state: str) -> np.dtype[np.void]:
    if state in (WAITING, REJECTED):
        return CLICK if state == WAITING else np.dtype(ID)
    width = int(state.partition(":")[2])
    fields: list[Any] = [*ID, ("seed", "<u8"), ("ts", "<i8"), ("arm", "<u4")]
    return np.dtype([*fields, ("features", "i1", (width,))])


class Join:
    def __init__(
        self,
        experiments: Mapping[int, Experiment],
        watermarks: Watermarks,
        accounting: Mapping[str, int],
    ) -> None:
        self.watermarks = watermarks
        self.accounting = dict(accounting)
        names = (WAITING, REJECTED, *watermarks.states)
        self.states = {name: JoinState(row_type(name)) for name in names}
        self._experiments = experiments
        self._windows_ms = np.zeros(1, np.int64)
        self._letters: list[DeadLetter] = []
        self._reset_changes()

    def apply(self, block: Block) -> list[DeadLetter]:
        """The caller has made sure that every experiment in the block is known."""
        self._letters = []
        firsts = self.watermarks.admit(block)

        def unseen(rows: Rows) -> Flags:
            return np.asarray(rows["offset"] >= firsts.take(rows["source"]))

        for rows in block.impression_rows():
            self._take_impressions(rows.compress(unseen(rows)), block)
        if rejects := [each for each in block.rejects if each.offset >= firsts[each.source]]:
            self._take_rejects(rejects, block)
        if len(clicks := block.click_rows()):
            self._take_clicks(np.flatnonzero(unseen(clicks)), block)
        if len(skipped := block.skipped_rows()):
            late = skipped["late"][unseen(skipped)]
            self._count(read=len(late), late=late.sum(), ignored=(~late).sum())
        self.watermarks.advance(block)
        self._seal()
        return self._letters

    def drain(self, now: float) -> Update:
        """What has changed since the last call."""
        self.watermarks.states = [name for name, state in self.states.items() if state.stored]
        rows = self._increments.rows(now)
        update = Update(
            msgspec.msgpack.encode(self.watermarks), rows, self._segments, self._expired
        )
        self._reset_changes()
        return update

    def _reset_changes(self) -> None:
        self._increments = Increments(self._experiments)
        self._segments: dict[str, list[bytes]] = defaultdict(list)
        self._expired: dict[str, int] = defaultdict(int)

    def _count(self, **dispositions: Any) -> None:
        for name, count in dispositions.items():
            self.accounting[name] += int(count)

    def _take_impressions(self, rows: Rows, block: Block) -> None:
        read = len(rows)
        if not block.redriven:
            # An earlier copy of one this old may have been dropped already.
            rows = rows.compress(rows["ts"] + self._window_ms(rows) >= self.watermarks.horizon_ms)
        timely = len(rows)
        rows = rows.compress((copy_numbers(rows) == 0) & ~self._counted(rows))
        self._count(read=read, late=read - timely, duplicate=timely - len(rows), counted=len(rows))
        if len(rows):
            self._increments.add(rows, rows["inverse_p"], clicked=False)
            self._keep_impressions(rows, block)
            _, waited = self._release_waiting(rows)
            self._match(waited)

    def _keep_impressions(self, rows: Rows, block: Block) -> None:
        windows = self._window_ms(rows)
        deadlines, lifetimes = rows["ts"] + windows, np.frexp(windows)[1]
        redriven = self.states[REJECTED].has(rows) | block.redriven
        deadlines[redriven] = np.maximum(deadlines[redriven], block.sent_ms + _REDRIVEN_MS)
        lifetimes[redriven] = 0
        for lifetime in np.flatnonzero(np.bincount(lifetimes)).tolist():
            name = f"{lifetime or _REDRIVEN}:{rows['features'].shape[1]}"
            if name not in self.states:
                self.states[name] = JoinState(row_type(name))
            chosen = lifetimes == lifetime
            kept = rows.compress(chosen)[list(row_type(name).names or ())].astype(row_type(name))
            self.states[name].add(kept, int(deadlines[chosen].max()))

    def _take_clicks(self, places: Ints, block: Block) -> None:
        clicks = block.click_rows().take(places)
        positions = [self.watermarks.position(each.topic, each.partition) for each in block.sources]
        clicks["source"] = np.array(positions)[clicks["source"]]
        self._count(read=len(clicks))
        unmatched = self._match(clicks)
        rejected = unmatched & self.states[REJECTED].has(clicks)
        for click, place in zip(clicks[rejected], places[rejected], strict=True):
            self._reject_click(click, block.click_records[place], block, rebuilt=False)
        self._wait(clicks.compress(unmatched & ~rejected))

    def _match(self, clicks: Rows) -> Flags:
        """Settles the clicks whose impression is known. Returns which are left."""
        unmatched = np.ones(len(clicks), bool)
        for state in self._impression_states():
            places, positions = state.find(clicks)
            if not len(places):
                continue
            unmatched[places] = False
            order = np.argsort(places)  # Of copies that disagree, the first wins.
            found, positions = clicks.take(places[order]), positions[order]
            impressions = state.rows(positions)
            timely = found["ts"] <= impressions["ts"] + self._window_ms(impressions)
            new = np.flatnonzero(timely & ~state.matched(positions))
            new = new[copy_numbers(found.take(new)) == 0]
            state.set_matched(positions[new])
            self._increments.add(impressions.take(new), found["value"][new], clicked=True)
            self._count(late=(~timely).sum(), duplicate=timely.sum() - len(new), counted=len(new))
        return unmatched

    def _wait(self, clicks: Rows) -> None:
        if not len(clicks):
            return
        waiting = self.states[WAITING]
        places, positions = waiting.find(clicks)
        earlier = np.bincount(places[~waiting.matched(positions)], minlength=len(clicks))
        kept = clicks.compress(copy_numbers(clicks) + earlier < _MOST_WAITING_COPIES)
        self._count(waiting=len(kept), duplicate=len(clicks) - len(kept))
        if len(kept):
            waiting.add(kept, max(int(kept["at"].max()), self.watermarks.watermark_ms))

    def _release_waiting(self, ids: Rows) -> tuple[Ints, Rows]:
        """The clicks that waited for these ids, oldest first, each with its id's place."""
        waiting = self.states[WAITING]
        places, positions = waiting.find(ids)
        order = np.argsort(positions)
        order = order[~waiting.matched(positions[order])]
        waiting.set_matched(positions[order])
        self._count(waiting=-len(order))
        return places[order], waiting.rows(positions[order])

    def _take_rejects(self, rejects: list[Reject], block: Block) -> None:
        self._count(read=len(rejects), rejected=len(rejects))
        named = [each for each in rejects if each.decision_id is not None]
        ids = np.frombuffer(
            b"".join(hash_id(str(r.decision_id)) for r in named), row_type(REJECTED)
        )
        counted = self._counted(ids)
        settled = {reject.decision_id for reject, done in zip(named, counted, strict=True) if done}
        for reject in rejects:
            letter = _letter(reject, block.sources[reject.source], block)
            letter.counted = reject.decision_id in settled
            self._letters.append(letter)
        new = np.flatnonzero((copy_numbers(ids) == 0) & ~counted & ~self.states[REJECTED].has(ids))
        if len(new):
            self.states[REJECTED].add(ids[new], max(named[n].click_until_ms for n in new))
        for place, click in zip(*self._release_waiting(ids[new]), strict=True):
            # The record is not kept while a click waits: it could name a visitor.
            event = Click(
                str(named[new[place]].decision_id),
                int(click["ts"]) / 1000,
                int(click["value"]) / VALUE_SCALE,
            )
            self._reject_click(click, msgspec.json.encode(event), block, rebuilt=True)

    def _reject_click(self, click: np.void, record: bytes, block: Block, rebuilt: bool) -> None:
        source, offset, at_ms = int(click["source"]), int(click["offset"]), int(click["at"])
        reason, message = "impression_rejected", "its impression is a dead letter"
        reject = Reject(source, offset, "click", reason, message, at_ms, record)
        letter = _letter(reject, self.watermarks.sources[source], block)
        letter.rebuilt = rebuilt
        self._letters.append(letter)
        self._count(rejected=1)

    def _seal(self) -> None:
        for name, state in self.states.items():
            if segment := state.seal():
                self._segments[name].append(segment)
            segments, unmatched = state.expire(self.watermarks.horizon_ms)
            if segments:
                self._expired[name] += segments
            if name == WAITING:
                self._count(waiting=-unmatched, orphan=unmatched)

    def _impression_states(self) -> list[JoinState]:
        return [state for name, state in self.states.items() if ":" in name and len(state)]

    def _counted(self, ids: Rows) -> Flags:
        found = np.zeros(len(ids), bool)
        for state in self._impression_states():
            found[state.find(ids)[0]] = True
        return found

    def _window_ms(self, impressions: Rows) -> Ints:
        if len(self._windows_ms) <= len(self._experiments):
            new = range(len(self._windows_ms), len(self._experiments) + 1)
            added = [window_ms(self._experiments[number]) for number in new]
            self._windows_ms = np.append(self._windows_ms, added)
        numbers: Ints = impressions["arm"] >> ARM_BITS
        return self._windows_ms[numbers]


def _letter(reject: Reject, source: Source | PartitionWatermark, block: Block) -> DeadLetter:
    return DeadLetter(
        id=f"{source.topic}:{source.partition}:{reject.offset}",
        reason=reject.reason,
        message=reject.message,
        kind=reject.kind,
        topic=source.topic,
        partition=source.partition,
        offset=reject.offset,
        ts=reject.at_ms / 1000,
        rejected_at=block.sent_ms / 1000,
        original=reject.original,
        text=reject.original[:_TEXT_BYTES].decode(errors="replace"),
    )
