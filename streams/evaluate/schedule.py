"""What to evaluate next: four queues, each with its own share of the core.

A queue is an array of due times, indexed by experiment number. A batch is the experiment that has
waited longest, and the others that are due and have its shape. A batch costs far less than its
members would alone, so a queue that has to wait becomes cheaper.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from selector.analysis.learning import batch_key
from selector.bandit.arrays import Flags, Floats, Ints
from selector.experiments.experiment import Experiment

REPORT_S = 1  # The least time between reports: the width of the finest period.
SWEEP_S = 600  # The most: for what time alone changes.
_REST_PER_COST = 25  # One experiment's beliefs take at most 4% of the core, and so do its reports.
BATCH_ARMS = 500  # A batch blocks the event loop, and this many arms take some 20 ms.
BYTES_PER_ARM = 8192  # Stored counts take as long again as one more arm for each so many bytes.
_UNREAD_BYTES = 2**17  # What those that are taken over are assumed to have.
_BUSY_NOTICES, _NOTICES_DECAY_S = 3.5, 1  # It is busy from about four notices a second.
_REPORT_FIRST_S = 0.05  # A report that is due brings its belief, so the belief waits this long.
_PATIENCE_S = 2  # A queue's share rises from its least to its most as its wait grows to this.
_BURST_S = 0.5  # A share that has gone unused this long may be spent at once.
_BACKLOG_SHARE = 0.125  # What is left of each share while counting needs the core.


class Queue(IntEnum):
    BUSY = 0  # Beliefs of experiments with steady traffic, which must never wait for the rest.
    BELIEF = 1  # Other beliefs that have new counts, if the next report is not due or is late.
    REPORT = 2  # Reports, with their beliefs: for new counts, an edit, or a window that closed.
    SWEEP = 3  # The same for every open experiment in turn, in case something was missed.

    @property
    def reports(self) -> bool:
        return self >= Queue.REPORT


_SHARES = {
    Queue.BUSY: (0.15, 0.2),
    Queue.BELIEF: (0.05, 0.3),
    Queue.REPORT: (0.1, 0.5),
    Queue.SWEEP: (0.05, 0.2),
}

_ENTRY = np.dtype(
    [
        ("shape", np.int64),  # A hash of the batch key.
        ("arms", np.int32),  # 0 unless the experiment exists and is this worker's.
        ("bytes", np.int64),  # Of its counts, when they were last read.
        ("archived", np.bool_),
        ("belief_rests_until", np.float64),
        ("report_rests_until", np.float64),
        ("notices", np.float64),  # An exponentially decayed count, as of `noticed_at`.
        ("noticed_at", np.float64),
        ("read_at", np.int64),  # Redis's stamp from just before the counts were last read.
    ]
)


@dataclass
class Budget:
    """A token bucket of CPU time."""

    queue: Queue
    rests_until: float = 0

    def spend(self, spent_s: float, urgency: float, now: float, backlogged: bool) -> None:
        least, most = _SHARES[self.queue]
        share = (least + urgency * (most - least)) * (_BACKLOG_SHARE if backlogged else 1)
        self.rests_until = max(self.rests_until, now - _BURST_S) + spent_s / share


class Schedule:
    def __init__(self) -> None:
        self._entries = np.zeros(1, _ENTRY)
        self._due_at = np.full((len(Queue), 1), np.inf)
        self._due_watermark = np.full(1, np.inf)  # When a window next closes.

    def adopt(self, experiments: Sequence[Experiment]) -> None:
        """Those that another worker had, or none. The most recently changed are swept first."""
        numbers = self._enter(experiments)
        self._entries["bytes"][numbers] = _UNREAD_BYTES
        self._due_at[Queue.SWEEP, numbers] = [
            np.inf if each.archived else -each.changed_at for each in experiments
        ]

    def edit(self, experiments: Sequence[Experiment], now: float) -> None:
        """A new experiment has no counts yet, so thousands of them delay nothing that has."""
        numbers = self._enter(experiments)
        is_new = np.array([each.revision == 1 for each in experiments], np.bool_)
        self._bring_forward(Queue.SWEEP, numbers[is_new], -now)
        self._bring_forward(Queue.REPORT, numbers[~is_new], now)

    def drop(self, numbers: Ints) -> None:
        numbers = numbers[numbers < len(self._entries)]
        self._entries[numbers] = 0
        self._due_at[:, numbers] = self._due_watermark[numbers] = np.inf

    def numbers(self) -> Ints:
        return np.flatnonzero(self._entries["arms"])

    def notice(self, numbers: Ints, now: float) -> None:
        """These have new counts."""
        numbers = numbers[self._holds(numbers)]
        entries = self._entries[numbers]
        decay = np.exp(np.minimum(entries["noticed_at"] - now, 0) / _NOTICES_DECAY_S)
        entries["notices"], entries["noticed_at"] = entries["notices"] * decay + 1, now
        self._entries[numbers] = entries
        busy = entries["notices"] > _BUSY_NOTICES
        belief_at = np.maximum(entries["belief_rests_until"], now)
        belief_at[~busy & (entries["report_rests_until"] <= now)] += _REPORT_FIRST_S
        self._bring_forward(Queue.BUSY, numbers[busy], belief_at[busy])
        self._bring_forward(Queue.BELIEF, numbers[~busy], belief_at[~busy])
        self._bring_forward(Queue.REPORT, numbers, np.maximum(entries["report_rests_until"], now))

    def recover(self, numbers: Ints, stamps: Ints) -> None:
        """Counts changed at Redis's `stamps`. Those not read since may have lost their notice."""
        numbers, stamps = numbers[held := self._holds(numbers)], stamps[held]
        unread = stamps > self._entries["read_at"][numbers]
        unread &= np.isinf(self._due_at[Queue.REPORT, numbers])
        self._bring_forward(Queue.SWEEP, numbers[unread], -stamps[unread] / 1e6)

    def forget_reads(self) -> None:
        self._entries["read_at"] = 0

    def advance_watermark(self, watermark: float, now: float) -> None:
        numbers = np.flatnonzero(self._due_watermark <= watermark)
        self._due_watermark[numbers] = np.inf
        rested_at = np.maximum(self._entries["report_rests_until"][numbers], now)
        self._bring_forward(Queue.REPORT, numbers, rested_at)

    def first_due_at(self, queue: Queue) -> float:
        return float(self._due_at[queue].min())

    def lag_s(self, now: float) -> float:
        """How long new counts and edits have waited."""
        return max(now - float(self._due_at[: Queue.SWEEP].min()), 0)

    def urgency(self, queue: Queue, now: float) -> float:
        """From 0 to 1, as the queue falls behind. The sweep's falls as the others do."""
        if queue is Queue.SWEEP:
            return max(1 - self.lag_s(now) / _PATIENCE_S, 0)
        return min((now - self.first_due_at(queue)) / _PATIENCE_S, 1)

    def take(self, queue: Queue, now: float) -> Ints:
        """Removes the next batch from the queue. Call `finish` with it."""
        due_at = self._due_at[queue]
        due = np.flatnonzero(due_at <= now)
        if not len(due):
            return due
        first = self._entries[due[due_at[due].argmin()]]
        batch = due[self._entries["shape"][due] == first["shape"]]
        if len(batch) > (most := max(BATCH_ARMS // first["arms"], 1)):
            batch = batch[np.argpartition(due_at[batch], most)[:most]]
        batch = batch[np.argsort(due_at[batch], stable=True)]
        work = (first["arms"] + self._entries["bytes"][batch] // BYTES_PER_ARM).cumsum()
        batch = batch[: max(np.searchsorted(work, BATCH_ARMS, side="right"), 1)]
        self._due_at[[Queue.BELIEF, queue], batch[:, None]] = np.inf
        if queue.reports:
            self._due_at[Queue.REPORT, batch] = np.inf
            archived = self._entries["archived"][batch]
            self._due_at[Queue.SWEEP, batch] = np.where(archived, np.inf, now + SWEEP_S)
        return np.asarray(batch)

    def weigh(self, numbers: Sequence[int], sizes: Sequence[int]) -> None:
        self._entries["bytes"][list(numbers)] = sizes

    def finish(self, queue: Queue, numbers: Ints, read_at: int, spent_s: float, now: float) -> None:
        rest_s, entries = _REST_PER_COST * spent_s / len(numbers), self._entries
        entries["read_at"][numbers] = read_at
        if queue.reports:
            entries["report_rests_until"][numbers] = until = now + max(rest_s, REPORT_S)
            # Counts that came meanwhile wait for the next report, but not for the next belief.
            noticed = numbers[self._due_at[Queue.REPORT, numbers] == entries["noticed_at"][numbers]]
            self._due_at[Queue.REPORT, noticed] = until
            self._bring_forward(Queue.BELIEF, noticed, now + rest_s)
            if rest_s > REPORT_S:  # Beliefs would come no more often, so they wait for its reports.
                self._rest_beliefs(numbers, until + rest_s)
        else:
            self._rest_beliefs(numbers, now + rest_s)

    def expect(self, number: int, watermark: float) -> None:
        """With no new counts, its report next changes at this watermark."""
        if self._entries["arms"][number] and not self._entries["archived"][number]:
            self._due_watermark[number] = watermark

    def _rest_beliefs(self, numbers: Ints, until: float) -> None:
        self._entries["belief_rests_until"][numbers] = until
        for queue in (Queue.BUSY, Queue.BELIEF):
            self._due_at[queue, numbers] = np.maximum(self._due_at[queue, numbers], until)

    def _holds(self, numbers: Ints) -> Flags:
        """Entry 0 is never an experiment's."""
        return np.asarray(self._entries["arms"][numbers * (numbers < len(self._entries))] > 0)

    def _enter(self, experiments: Sequence[Experiment]) -> Ints:
        numbers = np.array([each.number for each in experiments], np.int64)
        if (lacking := int(numbers.max(initial=0)) + 1 - len(self._entries)) > 0:
            more = lacking + len(self._entries) // 8
            self._entries = np.concatenate([self._entries, np.zeros(more, _ENTRY)])
            self._due_at = np.pad(self._due_at, ((0, 0), (0, more)), constant_values=np.inf)
            self._due_watermark = np.pad(self._due_watermark, (0, more), constant_values=np.inf)
        self._entries["shape"][numbers] = [hash(batch_key(each)) for each in experiments]
        self._entries["arms"][numbers] = [len(each.arms) for each in experiments]
        self._entries["archived"][numbers] = [each.archived for each in experiments]
        return numbers

    def _bring_forward(self, queue: Queue, numbers: Ints, due_at: Floats | float) -> None:
        self._due_at[queue, numbers] = np.minimum(self._due_at[queue, numbers], due_at)
