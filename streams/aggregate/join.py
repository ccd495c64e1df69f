"""One shard's join of clicks to impressions, with de-duplication. It does no input or output.

Outcomes depend on the blocks alone: not on a clock, nor on how many blocks share a commit.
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
from streams.aggregate.join_state import Ledger, copy_numbers
from streams.aggregate.watermark import Cursor, Seen
from streams.blocks import CLICK, ID, Block, Reject, Rows, Source
from streams.intake.encoder import hash_id, window_ms

# Clicks that came before their impression; marked once it has come.
WAITING = "waiting"
# Ids of impressions that became dead letters.
REJECTED = "rejected"
# The other ledgers hold impressions, marked once clicked. They are named "<life>:<feature width>",
# so that rows in one ledger last about equally long. Impressions that were once dead letters have
# their own life, since another redrive could bring them again for as long as the letters last.
_REDRIVEN = "redriven"
_REDRIVEN_MS = (REDRIVE_S + 86_400) * 1000

_MOST_WAITING_COPIES = 8
_TEXT_BYTES = 2000


@functools.cache
def row_type(ledger: str) -> np.dtype[np.void]:
    if ledger in (WAITING, REJECTED):
        return CLICK if ledger == WAITING else np.dtype(ID)
    width = int(ledger.partition(":")[2])
    fields: list[Any] = [*ID, ("seed", "<u8"), ("ts", "<i8"), ("arm", "<u4")]
    return np.dtype([*fields, ("features", "i1", (width,))])


class Join:
    def __init__(
        self, experiments: Mapping[int, Experiment], cursor: Cursor, accounting: Mapping[str, int]
    ) -> None:
        self.cursor = cursor
        self.accounting = dict(accounting)
        self.ledgers = {
            name: Ledger(row_type(name)) for name in (WAITING, REJECTED, *cursor.ledgers)
        }
        self._experiments = experiments
        self._windows_ms = np.zeros(1, np.int64)
        self._letters: list[DeadLetter] = []
        self._begin()

    def apply(self, block: Block) -> list[DeadLetter]:
        """The caller has made sure that every experiment in the block is known."""
        self._letters = []
        firsts = self.cursor.admit(block)

        def unseen(rows: Rows) -> Flags:
            return rows["offset"] >= firsts.take(rows["source"])

        for rows in block.impression_rows():
            self._take_impressions(rows.compress(unseen(rows)), block)
        if rejects := [each for each in block.rejects if each.offset >= firsts[each.source]]:
            self._take_rejects(rejects, block)
        if len(clicks := block.click_rows()):
            self._take_clicks(np.flatnonzero(unseen(clicks)), block)
        if len(skipped := block.skipped_rows()):
            late = skipped["late"][unseen(skipped)]
            self._count(read=len(late), late=late.sum(), ignored=(~late).sum())
        self.cursor.advance(block)
        self._seal()
        return self._letters

    def drain(self, now: float) -> Update:
        """What has changed since the last call."""
        self.cursor.ledgers = [name for name, ledger in self.ledgers.items() if ledger.stored]
        cells = self._increments.cells(now)
        update = Update(self.cursor.encode(), cells, self._chunks, self._expired)
        self._begin()
        return update

    def _begin(self) -> None:
        self._increments = Increments(self._experiments)
        self._chunks: dict[str, list[bytes]] = defaultdict(list)
        self._expired: dict[str, int] = defaultdict(int)

    def _count(self, **outcomes: Any) -> None:
        for name, count in outcomes.items():
            self.accounting[name] += int(count)

    def _take_impressions(self, rows: Rows, block: Block) -> None:
        read = len(rows)
        if not block.redriven:
            # An earlier copy of one this old may have been dropped already.
            rows = rows.compress(rows["ts"] + self._window_ms(rows) >= self.cursor.horizon_ms)
        timely = len(rows)
        rows = rows.compress((copy_numbers(rows) == 0) & ~self._counted(rows))
        self._count(read=read, late=read - timely, duplicate=timely - len(rows), counted=len(rows))
        if len(rows):
            self._increments.add(rows, rows["inverse_p"], clicked=False)
            self._remember(rows, block)
            _, waited = self._release_waiting(rows)
            self._match(waited)

    def _remember(self, rows: Rows, block: Block) -> None:
        windows = self._window_ms(rows)
        deadlines, lives = rows["ts"] + windows, np.frexp(windows)[1]
        redriven = self.ledgers[REJECTED].has(rows) | block.redriven
        deadlines[redriven] = np.maximum(deadlines[redriven], block.sent_ms + _REDRIVEN_MS)
        lives[redriven] = 0
        for life in np.flatnonzero(np.bincount(lives)).tolist():
            name = f"{life or _REDRIVEN}:{rows['features'].shape[1]}"
            if name not in self.ledgers:
                self.ledgers[name] = Ledger(row_type(name))
            chosen = lives == life
            kept = rows.compress(chosen)[list(row_type(name).names or ())].astype(row_type(name))
            self.ledgers[name].add(kept, int(deadlines[chosen].max()))

    def _take_clicks(self, indexes: Ints, block: Block) -> None:
        clicks = block.click_rows().take(indexes)
        positions = [self.cursor.position(each.topic, each.partition) for each in block.sources]
        clicks["source"] = np.array(positions)[clicks["source"]]
        self._count(read=len(clicks))
        unmatched = self._match(clicks)
        rejected = unmatched & self.ledgers[REJECTED].has(clicks)
        for click, index in zip(clicks[rejected], indexes[rejected], strict=True):
            self._reject_click(click, block.click_records[index], block, rebuilt=False)
        self._wait(clicks.compress(unmatched & ~rejected))

    def _match(self, clicks: Rows) -> Flags:
        """Settles the clicks whose impression is known. Returns which are left."""
        unmatched = np.ones(len(clicks), bool)
        for ledger in self._impression_ledgers():
            indexes, positions = ledger.find(clicks)
            if not len(indexes):
                continue
            unmatched[indexes] = False
            order = np.argsort(indexes)  # Of copies that disagree, the first wins.
            found, positions = clicks.take(indexes[order]), positions[order]
            impressions = ledger.rows(positions)
            timely = found["ts"] <= impressions["ts"] + self._window_ms(impressions)
            new = np.flatnonzero(timely & ~ledger.marked(positions))
            new = new[copy_numbers(found.take(new)) == 0]
            ledger.mark(positions[new])
            self._increments.add(impressions.take(new), found["value"][new], clicked=True)
            self._count(late=(~timely).sum(), duplicate=timely.sum() - len(new), counted=len(new))
        return unmatched

    def _wait(self, clicks: Rows) -> None:
        if not len(clicks):
            return
        waiting = self.ledgers[WAITING]
        # Without a bound, one id sent a million times would make a million-row hash chain.
        indexes, positions = waiting.find(clicks)
        earlier = np.bincount(indexes[~waiting.marked(positions)], minlength=len(clicks))
        kept = clicks.compress(copy_numbers(clicks) + earlier < _MOST_WAITING_COPIES)
        self._count(waiting=len(kept), duplicate=len(clicks) - len(kept))
        if len(kept):
            waiting.add(kept, max(int(kept["at"].max()), self.cursor.watermark_ms))

    def _release_waiting(self, ids: Rows) -> tuple[Ints, Rows]:
        """The clicks that waited for these ids, oldest first, each with its id's index."""
        waiting = self.ledgers[WAITING]
        indexes, positions = waiting.find(ids)
        order = np.argsort(positions)
        order = order[~waiting.marked(positions[order])]
        waiting.mark(positions[order])
        self._count(waiting=-len(order))
        return indexes[order], waiting.rows(positions[order])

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
        new = np.flatnonzero((copy_numbers(ids) == 0) & ~counted & ~self.ledgers[REJECTED].has(ids))
        if len(new):
            self.ledgers[REJECTED].add(ids[new], max(named[n].click_until_ms for n in new))
        for index, click in zip(*self._release_waiting(ids[new]), strict=True):
            # The record is not kept while a click waits: it could name a visitor.
            event = Click(
                str(named[new[index]].decision_id),
                int(click["ts"]) / 1000,
                int(click["value"]) / VALUE_SCALE,
            )
            self._reject_click(click, msgspec.json.encode(event), block, rebuilt=True)

    def _reject_click(self, click: np.void, record: bytes, block: Block, rebuilt: bool) -> None:
        source, offset, at_ms = int(click["source"]), int(click["offset"]), int(click["at"])
        reason, message = "impression_rejected", "its impression is a dead letter"
        reject = Reject(source, offset, "click", reason, message, at_ms, record)
        letter = _letter(reject, self.cursor.sources[source], block)
        letter.rebuilt = rebuilt
        self._letters.append(letter)
        self._count(rejected=1)

    def _seal(self) -> None:
        for name, ledger in self.ledgers.items():
            if chunk := ledger.seal():
                self._chunks[name].append(chunk)
            chunks, unmarked = ledger.expire(self.cursor.horizon_ms)
            if chunks:
                self._expired[name] += chunks
            if name == WAITING:
                self._count(waiting=-unmarked, orphan=unmarked)

    def _impression_ledgers(self) -> list[Ledger]:
        return [ledger for name, ledger in self.ledgers.items() if ":" in name and len(ledger)]

    def _counted(self, ids: Rows) -> Flags:
        found = np.zeros(len(ids), bool)
        for ledger in self._impression_ledgers():
            found[ledger.find(ids)[0]] = True
        return found

    def _window_ms(self, impressions: Rows) -> Ints:
        if len(self._windows_ms) <= len(self._experiments):
            new = range(len(self._windows_ms), len(self._experiments) + 1)
            added = [window_ms(self._experiments[number]) for number in new]
            self._windows_ms = np.append(self._windows_ms, added)
        numbers: Ints = impressions["arm"] >> ARM_BITS
        return self._windows_ms[numbers]


def _letter(reject: Reject, source: Source | Seen, block: Block) -> DeadLetter:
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
