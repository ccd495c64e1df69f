"""Where an assessment goes: the pbest topic, the lists and trends, the alerts, the control log."""

import asyncio
import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import structlog
import xxhash
from msgspec.structs import replace

from selector.analysis.report import Assessment, Report
from selector.analysis.report.summary import FAILED, StoredSummary, summarise
from selector.errors import AdpickError, StaleRevision, Unavailable
from selector.experiments.changes import reopen
from selector.experiments.experiment import Experiment
from selector.kafka.clients import Message
from selector.kafka.control import ControlLog
from selector.kafka.messages import Alert
from selector.kafka.publisher import Publisher
from selector.store.feed import Flags, Result, TrendPoint
from selector.store.store import Store
from streams.alerter import Alerter

_TREND_STEPS = 50  # A point is kept each time the experiment has grown older by a fiftieth.

log = structlog.get_logger()


@dataclass
class Outlets:
    pbest_topic: str
    control: ControlLog
    store: Store
    publisher: Publisher
    alerter: Alerter

    async def report(
        self, assessed: Sequence[tuple[Experiment, Assessment]], read_at: int, now: float
    ) -> None:
        """Summaries are saved after what they record as published, so a crash only repeats it."""
        if not assessed:
            return
        stored = await self.store.summaries([experiment.name for experiment, _ in assessed])
        changes = [
            _Change(experiment, assessment.report, StoredSummary.decode(before))
            for (experiment, assessment), before in zip(assessed, stored, strict=True)
        ]
        if changes := [change for change in changes if change.is_new]:
            published = await self._publish(changes)
            await self.publisher.alerts([_running(c.experiment, now) for c in changes if c.runs])
            await self.store.save([change.result(published, now) for change in changes], read_at)
        for experiment, assessment in assessed:
            for warning in assessment.report.warnings:
                await self.alerter.send(warning.kind, warning.message, experiment.name, warning.arm)
        await asyncio.gather(*(self._record(e, a) for e, a in assessed if a.reopening or a.verdict))

    async def fail(self, failed: Sequence[tuple[Experiment, Exception]], read_at: int) -> None:
        for experiment, error in failed:
            log.error("cannot evaluate", experiment=experiment.name, exc_info=error)
            summary = StoredSummary(summarise(experiment, None)).encode()
            result = Result(experiment, flags=Flags(False, (FAILED,)), summary=summary)
            await self.store.save([result], read_at)
            await self.alerter.send(FAILED, repr(error), experiment.name)

    async def _publish(self, changes: Sequence[_Change]) -> bool:
        topic = self.pbest_topic
        try:
            await self.publisher.send(
                [Message(topic, each.text, each.experiment.name.encode()) for each in changes]
            )
        except Unavailable as error:  # Such as one report too large for the topic.
            log.warning("cannot publish reports; trying again later", cause=str(error))
            return False
        return True

    async def _record(self, experiment: Experiment, assessment: Assessment) -> None:
        if assessment.reopening:
            action, changed = "reopen", reopen(experiment, assessment.reopening)
        else:
            action, changed = "verdict", replace(experiment, verdict=assessment.verdict)
        try:
            with contextlib.suppress(StaleRevision):
                await self.control.change(changed.name, action, lambda _: changed, changed.revision)
        except Unavailable:
            raise
        except AdpickError as error:  # Such as an experiment with no room left for a verdict.
            await self.alerter.send(FAILED, f"Cannot record its {action}: {error}", changed.name)


class _Change:
    """A report, beside what was stored of the one before."""

    def __init__(self, experiment: Experiment, report: Report, before: StoredSummary | None):
        self.experiment, self._report, self._before = experiment, report, before
        self.text = msgspec.json.encode(report)
        self._digest = xxhash.xxh3_64_intdigest(self.text)
        self.is_new = before is None or before.published != self._digest
        self.runs = bool(
            before and (before.summary.state, report.state) == ("measuring", "running")
        )

    def result(self, published: bool, now: float) -> Result:
        experiment, report, before = self.experiment, self._report, self._before
        trend_at, point = before.trend_at if before and before.is_of(experiment) else 0, None
        if now - trend_at >= (now - experiment.created_at) / _TREND_STEPS:
            arms, trend_at = report.arms, now
            point = TrendPoint(now, [arm.pbest for arm in arms], [arm.probability for arm in arms])
        stored = StoredSummary(summarise(experiment, report), self._digest * published, trend_at)
        kinds = tuple(dict.fromkeys(warning.kind for warning in report.warnings))
        flags = Flags(any(arm.measuring for arm in report.arms), kinds)
        return Result(experiment, None, flags, stored.encode(), point)


def _running(experiment: Experiment, now: float) -> Alert:
    return Alert(
        id=f"running:{experiment.name}:{experiment.revision}",
        kind="running",
        experiment=experiment.name,
        revision=experiment.revision,
        ts=now,
        message=f"{experiment.name} has measured every arm. Traffic now follows the clicks.",
    )
