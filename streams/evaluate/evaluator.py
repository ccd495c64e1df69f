"""The evaluator: turns counts into beliefs at once, and into reports and verdicts once a second.

It is safe for two to run at once. Beliefs and reports are recomputed from the counts, and a
verdict is a change to one revision, which the control log takes from the first to offer it.
"""

import asyncio
import contextlib
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

import msgspec
import structlog
from msgspec.structs import replace

from selector.analysis.learning import beliefs, decide
from selector.analysis.report import Assessment, assess
from selector.bandit.belief import Belief
from selector.errors import StaleRevision, Unavailable
from selector.experiments.changes import reopen
from selector.experiments.experiment import Experiment
from selector.kafka.clients import Message
from selector.kafka.control import ControlLog
from selector.kafka.messages import Alert
from selector.kafka.publisher import Publisher
from selector.store.aggregates import AggregateRows
from selector.store.store import Store
from streams.alerter import Alerter
from streams.evaluate.schedule import ASSESS_S, ScheduleEntry

_POLL_S = 0.1  # For other workers' counts: a tenth of the second in which a click must take effect.
_GATHER_S = 0.02  # A pause between passes, in which the commits of several shards collect.
_SLICE = 25  # Experiments evaluated without yielding to intake and the aggregator.
_BUSY_REPORTS_PER_S = 50  # Under a backlog, so that beliefs get most of the CPU budget.
# Token buckets for CPU time: a share of the core, and the seconds that may be saved for a burst.
_CPU, _BUSY_CPU = (0.25, 3), (0.1, 0.1)

log = structlog.get_logger()


@dataclass
class Evaluator:
    pbest_topic: str
    control: ControlLog
    store: Store
    publisher: Publisher
    alerter: Alerter
    wait_for_counts: Callable[[float], Awaitable[bool]]  # Takes a timeout; False if none changed.
    is_backlogged: Callable[[], bool]  # Whether counting needs the core.

    def __post_init__(self) -> None:
        self._schedule: dict[int, ScheduleEntry] = defaultdict(ScheduleEntry)
        self._stamps: dict[int, float] = {}
        self._changes_seen = 0
        self._scanned_at = self._throttled_until = 0.0

    async def step(self) -> None:
        """Evaluates the experiments that were edited, have new counts, or have come due."""
        scanning = time.monotonic() - self._scanned_at > ASSESS_S
        counted = await self.wait_for_counts(0 if scanning else _POLL_S)
        numbers = self._edited()
        if scanning or counted:
            numbers |= await self._with_new_counts()
        if scanning:
            self._scanned_at = time.monotonic()
            numbers |= await self._due()
        ordered = sorted(numbers)
        for start in range(0, len(ordered), _SLICE):
            await self._evaluate(ordered[start : start + _SLICE])
        await asyncio.sleep(_GATHER_S if numbers else 0)

    async def _with_new_counts(self) -> set[int]:
        shards = await self.store.shards()
        found = await asyncio.gather(
            *(shard.changed(self._stamps.get(n, 0)) for n, shard in enumerate(shards))
        )
        self._stamps |= {n: changes[-1][1] for n, changes in enumerate(found) if changes}
        numbers = {number for changes in found for number, _ in changes}
        if max(numbers, default=0) > len(self.control.numbered):
            await self.control.catch_up()
        # A belief costs far less than a report, so under load many experiments' reports wait.
        every_s = len(numbers) / _BUSY_REPORTS_PER_S if self.is_backlogged() else 0
        for number in numbers:
            self._schedule[number].bring_forward(max(every_s, ASSESS_S))
        return numbers

    def _edited(self) -> set[int]:
        numbers = {each.number for each in self.control.changed_since(self._changes_seen)}
        self._changes_seen = len(self.control.changes)
        for number in numbers:
            self._schedule[number].due_at = 0
        return numbers

    async def _due(self) -> set[int]:
        watermark, now = (await self.store.progress()).watermark, time.time()
        for entry in self._schedule.values():
            if watermark >= entry.due_watermark:
                entry.bring_forward()
        return {number for number, entry in self._schedule.items() if now >= entry.due_at}

    async def _evaluate(self, numbers: Sequence[int]) -> None:
        now = time.time()
        experiments = [self.control.numbered[number] for number in numbers]
        stored, progress = await self.store.rows(experiments)
        began = time.thread_time()
        learned: dict[str, Belief] = {}
        assessed: list[tuple[Experiment, Assessment]] = []
        for experiment, rows in zip(experiments, stored, strict=True):
            try:
                learned[experiment.name], assessment = self._compute(
                    experiment, rows, now, progress.watermark
                )
            except Exception as error:  # One experiment must not stop the rest, nor the counting.
                await self._report_failure(experiment, error, now)
            else:
                assessed += [(experiment, assessment)] if assessment else []
        spent_s = time.thread_time() - began
        await self.store.publish_beliefs(learned)
        if assessed:
            await self._publish(assessed, now)
        for experiment, assessment in assessed:
            await self._act(experiment, assessment)
        await self._throttle(spent_s)

    def _compute(
        self, experiment: Experiment, rows: AggregateRows, now: float, watermark: float
    ) -> tuple[Belief, Assessment | None]:
        entry, tallies = self._schedule[experiment.number], rows.tallies(experiment, now)
        if now < entry.due_at:
            return beliefs([experiment], decide([experiment], tallies.tally, watermark))[0], None
        [assessment] = assess([experiment], *tallies, now, watermark)
        entry.postpone(now, assessment.changes_at)
        return assessment.belief, assessment

    async def _report_failure(self, experiment: Experiment, error: Exception, now: float) -> None:
        entry = self._schedule[experiment.number]
        if now >= entry.due_at:
            entry.postpone(now)
            log.error("cannot evaluate", experiment=experiment.name, exc_info=error)
            await self.alerter.send("judge_failed", repr(error), experiment.name)

    async def _publish(self, assessed: Sequence[tuple[Experiment, Assessment]], now: float) -> None:
        """Reports that changed go to the pbest topic. Redis keeps the last, and a trend."""
        messages, reports, points = [], {}, {}
        for experiment, assessment in assessed:
            entry, name = self._schedule[experiment.number], experiment.name
            reports[name] = msgspec.json.encode(assessment.report)
            if reports[name] != entry.published:
                entry.published = reports[name]
                messages.append(Message(self.pbest_topic, reports[name], name.encode()))
                if point := entry.trend_point(experiment, assessment.report, now):
                    points[name] = point
        await self.store.save_reports(reports, points)
        try:
            await self.publisher.send(messages)
        except Unavailable as error:  # Such as one report too large for the topic.
            log.warning("cannot publish reports; trying again later", cause=str(error))
            for experiment, _ in assessed:
                self._schedule[experiment.number].published = b""

    async def _act(self, experiment: Experiment, assessment: Assessment) -> None:
        entry, name = self._schedule[experiment.number], experiment.name
        if (entry.state, assessment.report.state) == ("measuring", "running"):
            await self.publisher.alerts([_running(experiment)])
        entry.state = assessment.report.state
        for warning in assessment.report.warnings:
            await self.alerter.send(warning.kind, warning.message, name, warning.arm)
        if assessment.reopening:
            await self._record("reopen", reopen(experiment, assessment.reopening))
        elif assessment.verdict:
            await self._record("verdict", replace(experiment, verdict=assessment.verdict))

    async def _record(self, action: str, changed: Experiment) -> None:
        with contextlib.suppress(StaleRevision):
            await self.control.change(changed.name, action, lambda _: changed, changed.revision)

    async def _throttle(self, spent_s: float) -> None:
        """Leaves most of the core to intake and the aggregator."""
        now = time.monotonic()
        share, burst_s = _BUSY_CPU if self.is_backlogged() else _CPU
        self._throttled_until = max(self._throttled_until, now - burst_s / share) + spent_s / share
        await asyncio.sleep(self._throttled_until - now)


def _running(experiment: Experiment) -> Alert:
    return Alert(
        id=f"running:{experiment.name}:{experiment.revision}",
        kind="running",
        experiment=experiment.name,
        revision=experiment.revision,
        ts=time.time(),
        message=f"{experiment.name} has measured every arm. Traffic now follows the clicks.",
    )
