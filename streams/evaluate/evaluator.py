"""The judge, on the leader: turns counts into beliefs at once, and into verdicts more slowly.

Nothing here needs to be the only judge. Beliefs and reports are recomputed from the counts, and a
verdict is a change to one revision, which the control log takes from the first to offer it.
"""

import asyncio
import contextlib
import time
from collections import defaultdict
from collections.abc import Sequence

import msgspec
import structlog
from msgspec.structs import replace

from selector.analysis.learning import believe
from selector.analysis.report import Assessment, assess
from selector.bandit.belief import Belief
from selector.errors import StaleRevision, Unavailable
from selector.experiments.experiment import Experiment
from selector.kafka.clients import Message
from selector.kafka.messages import Alert
from selector.store.aggregates import AggregateRows
from streams.evaluate.schedule import ASSESS_S, Case
from streams.wiring import Wiring

_POLL_S = 0.1
_GATHER_S = 0.02
_SLICE = 25
_BUSY_REPORTS_PER_S = 50
# Its share of a core, and the seconds that it may save up for a burst.
_CPU, _BUSY_CPU = (0.25, 3), (0.1, 0.1)

log = structlog.get_logger()


class Judge:
    def __init__(self, wiring: Wiring) -> None:
        self._wiring = wiring
        self._cases: dict[int, Case] = defaultdict(Case)
        self._stamps: dict[int, float] = {}
        self._changes_seen = 0
        self._rested_at = 0.0

    async def run(self) -> None:
        """Until this worker no longer leads."""
        wiring, scanned_at = self._wiring, 0.0
        while wiring.leading:
            numbers = self._edited()
            scanning = time.monotonic() - scanned_at > ASSESS_S
            # Other workers' shards have to be polled. Our own fold says when it has counted.
            shared = len(wiring.owned) < len(await wiring.store.shards())
            if scanning or shared or wiring.counts_moved.is_set():
                wiring.counts_moved.clear()
                numbers |= await self._moved()
            if scanning:
                scanned_at = time.monotonic()
                numbers |= await self._due()
            ordered = sorted(numbers)
            for start in range(0, len(ordered), _SLICE):
                await self._review(ordered[start : start + _SLICE])
            await asyncio.sleep(_GATHER_S if numbers else 0)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_POLL_S):
                    await wiring.counts_moved.wait()

    async def _moved(self) -> set[int]:
        shards = await self._wiring.store.shards()
        found = await asyncio.gather(
            *(shard.changed(self._stamps.get(n, 0)) for n, shard in enumerate(shards))
        )
        self._stamps |= {n: changes[-1][1] for n, changes in enumerate(found) if changes}
        numbers = {number for changes in found for number, _ in changes}
        if max(numbers, default=0) > len(self._wiring.control.numbered):
            await self._wiring.control.catch_up()
        # A belief costs far less than a report, so under load many experiments' reports wait.
        every_s = len(numbers) / _BUSY_REPORTS_PER_S if self._wiring.backlogged else 0
        for number in numbers:
            self._cases[number].hurry(max(every_s, ASSESS_S))
        return numbers

    def _edited(self) -> set[int]:
        changes = self._wiring.control.changes[self._changes_seen :]
        self._changes_seen += len(changes)
        numbers = {change.experiment.number for change in changes}
        for number in numbers:
            self._cases[number].due_at = 0
        return numbers

    async def _due(self) -> set[int]:
        watermark, now = (await self._wiring.store.progress()).watermark, time.time()
        for case in self._cases.values():
            if watermark >= case.due_watermark:
                case.hurry()
        return {number for number, case in self._cases.items() if now >= case.due_at}

    async def _review(self, numbers: Sequence[int]) -> None:
        store, now = self._wiring.store, time.time()
        experiments = [self._wiring.control.numbered[number] for number in numbers]
        cells, progress = await store.cells(experiments)
        began = time.thread_time()
        beliefs: dict[str, Belief] = {}
        assessed: list[tuple[Experiment, Assessment]] = []
        for experiment, rows in zip(experiments, cells, strict=True):
            try:
                beliefs[experiment.name], assessment = self._weigh(
                    experiment, rows, now, progress.watermark
                )
            except Exception as error:  # One experiment must not stop the rest, nor the counting.
                await self._give_up(experiment, error, now)
            else:
                assessed += [(experiment, assessment)] if assessment else []
        spent_s = time.thread_time() - began
        await store.publish_beliefs(beliefs)
        if assessed:
            await self._publish(assessed, now)
        for experiment, assessment in assessed:
            await self._act(experiment, assessment)
        await self._rest(spent_s)

    def _weigh(
        self, experiment: Experiment, rows: AggregateRows, now: float, watermark: float
    ) -> tuple[Belief, Assessment | None]:
        case, counted = self._cases[experiment.number], rows.counted(experiment, now)
        if now < case.due_at:
            return believe(experiment, counted.tally, now), None
        assessment = assess(experiment, *counted, now, watermark)
        case.schedule(experiment, counted.tally, now, watermark)
        return assessment.belief, assessment

    async def _give_up(self, experiment: Experiment, error: Exception, now: float) -> None:
        case = self._cases[experiment.number]
        if now >= case.due_at:
            case.postpone(now)
            log.error("cannot judge", experiment=experiment.name, exc_info=error)
            await self._wiring.alarms.sound("judge_failed", repr(error), experiment.name)

    async def _publish(self, assessed: Sequence[tuple[Experiment, Assessment]], now: float) -> None:
        """Reports that changed go to the pbest topic. Redis keeps the last, and a trend."""
        messages, reports, points = [], {}, {}
        for experiment, assessment in assessed:
            case, name = self._cases[experiment.number], experiment.name
            reports[name] = msgspec.json.encode(assessment.report)
            if reports[name] != case.published:
                case.published = reports[name]
                messages.append(Message(self._wiring.topics.pbest, reports[name], name.encode()))
                if point := case.trend_point(experiment, assessment.report, now):
                    points[name] = point
        await self._wiring.store.save_reports(reports, points)
        try:
            await self._wiring.publisher.send(messages)
        except Unavailable as error:  # Such as one report too large for the topic.
            log.warning("cannot publish reports; trying again later", cause=str(error))
            for experiment, _ in assessed:
                self._cases[experiment.number].published = b""

    async def _act(self, experiment: Experiment, assessment: Assessment) -> None:
        wiring, case, name = self._wiring, self._cases[experiment.number], experiment.name
        if (case.state, assessment.report.state) == ("measuring", "running"):
            await wiring.publisher.alerts([_running(experiment)])
        case.state = assessment.report.state
        for warning in assessment.warnings:
            await wiring.alarms.sound(warning.kind, warning.message, name, warning.arm)
        if assessment.verdict:
            stopped = replace(experiment, verdict=assessment.verdict)
            with contextlib.suppress(StaleRevision):
                await wiring.control.change(name, "verdict", lambda _: stopped, experiment.revision)

    async def _rest(self, spent_s: float) -> None:
        """Leaves most of the core to intake and fold."""
        now = time.monotonic()
        share, burst_s = _BUSY_CPU if self._wiring.backlogged else _CPU
        self._rested_at = max(self._rested_at, now - burst_s / share) + spent_s / share
        await asyncio.sleep(self._rested_at - now)


def _running(experiment: Experiment) -> Alert:
    return Alert(
        id=f"running:{experiment.name}:{experiment.revision}",
        kind="running",
        experiment=experiment.name,
        revision=experiment.revision,
        ts=time.time(),
        message=f"{experiment.name} has measured every arm. Traffic now follows the clicks.",
    )
