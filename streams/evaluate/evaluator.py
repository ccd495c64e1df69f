"""The evaluator: turns this worker's share of the counts into beliefs, reports and verdicts.

It is safe for two to have the same experiment. Beliefs and reports are recomputed from the counts
and written conditionally, and a verdict is a change to one revision, which the control log takes
from the first to offer it.
"""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import structlog
from prometheus_client import Counter, Gauge

from selector.analysis.batches import in_batches
from selector.analysis.learning import beliefs, decide
from selector.analysis.report import Assessment, assess
from selector.bandit.arrays import Ints
from selector.bandit.belief import Belief
from selector.errors import Unavailable
from selector.experiments.experiment import Experiment
from selector.kafka.clients import retry_forever
from selector.kafka.control import ControlLog
from selector.store.aggregates import AggregateRows, tallies
from selector.store.feed import Result
from selector.store.store import Store
from streams.evaluate.outlets import Outlets
from streams.evaluate.schedule import Budget, Queue, Schedule
from streams.health import EVALUATOR, WorkerHealth

_BEAT_S = 0.5  # Between heartbeats, and between looks at the watermark.
_RECOVER_S = 5  # Between looks in Redis for counts whose notice was lost.
_RECOVER_BACK_S = 120  # Longer than a dead worker's replacement or a failover takes.

log = structlog.get_logger()


@dataclass
class Evaluator:
    control: ControlLog
    store: Store
    outlets: Outlets
    health: WorkerHealth
    is_backlogged: Callable[[], bool]  # Whether counting needs the core.

    def __post_init__(self) -> None:
        self._schedule = Schedule()
        self._wakes = {queue: asyncio.Event() for queue in Queue}
        self._owned: frozenset[int] = frozenset()
        self._partitions = 1
        self._assigned = asyncio.Event()
        self._evaluations = Counter(
            "adpick_worker_evaluations", "Beliefs computed here.", registry=self.health.registry
        )
        share = Gauge(
            "adpick_worker_experiments", "Those it evaluates.", registry=self.health.registry
        )
        share.set_function(lambda: len(self._schedule.numbers()))
        self._recovered_to: dict[int, float] = {}  # A stamp for each shard.

    def assign(self, owned: Collection[int], partitions: int) -> None:
        """Takes the experiments of these partitions of the topic, and gives up the rest."""
        self._owned, self._partitions = frozenset(owned), partitions
        held = self._schedule.numbers()
        self._schedule.drop(held[~np.isin(held % partitions, list(owned))])
        new = self.control.numbered.keys() - set(held.tolist())
        self._schedule.adopt([self.control.numbered[n] for n in new if n % partitions in owned])
        self._recovered_to.clear()
        self._assigned.set()
        self._wake()
        log.info("evaluating", partitions=sorted(owned), experiments=len(self._schedule.numbers()))

    def edit(self, experiments: Sequence[Experiment]) -> None:
        ours = [each for each in experiments if each.number % self._partitions in self._owned]
        self._schedule.drop(np.array([each.number for each in ours if each.deleted], np.int64))
        self._schedule.edit([each for each in ours if not each.deleted], time.time())
        self._wake()

    def notice(self, numbers: Ints) -> None:
        """One that the control log has yet to bring is evaluated when it does."""
        self._schedule.notice(numbers, time.time())
        self._wake()

    def jobs(self) -> list[Callable[[], Awaitable[None]]]:
        """They keep the last share while Kafka is away, and then find new counts in Redis."""
        return [
            partial(self._every, _BEAT_S, self._beat),
            partial(self._every, _RECOVER_S, self._recover),
            *(partial(self._work, queue) for queue in Queue),
        ]

    async def _every(self, interval_s: float, step: Callable[[], Awaitable[None]]) -> None:
        await self._assigned.wait()
        while True:
            await step()
            await asyncio.sleep(interval_s)

    async def _work(self, queue: Queue) -> None:
        """Evaluates the queue's batches for ever, within its budget."""
        schedule, budget, wake = self._schedule, Budget(queue), self._wakes[queue]
        while True:
            await asyncio.sleep(budget.rests_until - time.time())
            now = time.time()
            if (wait_s := schedule.first_due_at(queue) - now) > 0:
                wake.clear()
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(wake.wait(), min(wait_s, _RECOVER_S))
            else:
                urgency, numbers = schedule.urgency(queue, now), schedule.take(queue, now)
                spent_s = await retry_forever(EVALUATOR, partial(self._evaluate, queue, numbers))
                budget.spend(spent_s, urgency, time.time(), self.is_backlogged())

    async def _beat(self) -> None:
        """Tells the servers that these partitions have an evaluator, and how far behind it is."""
        now = time.time()
        try:
            await self.store.beat(self._owned, self._partitions, self._schedule.lag_s(now))
            self._schedule.advance_watermark((await self.store.progress()).watermark, now)
        except Unavailable:  # Redis may come back without its last writes.
            self._schedule.forget_reads()
            self._recovered_to.clear()
            raise
        self.health.progress(EVALUATOR)
        self._wake()

    async def _recover(self) -> None:
        """Finds counts whose notice was lost in a crash or a rebalance, or that a rebuild made."""
        if not self._recovered_to:
            await self.store.drop_old_reports()
        back = await self.store.stamp() - _RECOVER_BACK_S * 1e6
        for shard in await self.store.shards():
            if found := await shard.changed(self._recovered_to.setdefault(shard.number, back)):
                self._recovered_to[shard.number] = found[-1][1]
                self._schedule.recover(*np.array(found, np.int64).T)

    def _wake(self) -> None:
        for wake in self._wakes.values():
            wake.set()

    async def _evaluate(self, queue: Queue, numbers: Ints) -> float:
        """Returns the CPU time that it took."""
        experiments = [e for e in map(self.control.numbered.get, numbers.tolist()) if e]
        read_at = await self.store.stamp()
        rows, progress = await self.store.rows(experiments)
        self._schedule.weigh([each.number for each in experiments], [each.size for each in rows])
        began, now = time.thread_time(), time.time()
        compute = partial(_assess if queue.reports else _learn, now, progress.watermark)
        learned, assessed, failed = [], [], []
        for each, found in zip(experiments, in_batches(experiments, rows, compute), strict=True):
            if isinstance(found, Belief):
                learned.append(Result(each, found))
            elif isinstance(found, Assessment):
                learned.append(Result(each, found.belief))
                assessed.append((each, found))
                self._schedule.expect(each.number, found.changes_at)
            elif isinstance(found, Exception) and queue.reports:
                failed.append((each, found))
        spent_s = time.thread_time() - began
        await self.store.save(learned, read_at)
        await self.outlets.report(assessed, read_at, now)
        await self.outlets.fail(failed, read_at)
        self._schedule.finish(queue, numbers, read_at, spent_s, now)
        self._evaluations.inc(len(experiments))
        self._wakes[Queue.BELIEF].set()
        return spent_s


def _assess(
    now: float, watermark: float, experiments: Sequence[Experiment], rows: Sequence[AggregateRows]
) -> Sequence[Assessment | Belief]:
    return assess(experiments, *tallies(experiments, rows), now, watermark)


def _learn(
    _: float, watermark: float, experiments: Sequence[Experiment], rows: Sequence[AggregateRows]
) -> Sequence[Assessment | Belief]:
    return beliefs(experiments, decide(experiments, tallies(experiments, rows).tally, watermark))
