"""The judge, on the leader: turns counts into beliefs at once, and into verdicts more slowly.

Nothing here needs to be the only judge. Beliefs and reports are recomputed from the counts, and a
verdict is a change to one revision, which the control log takes from the first to offer it.
"""

import asyncio
import contextlib
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from selector.bandit.belief import Belief
from selector.errors import StaleRevision
from selector.experiment import Experiment
from selector.learning import believe
from selector.report import Assessment, assess
from selector.store.cells import Counted
from selector.store.store import TrendPoint
from streams.kafka import Message
from streams.messages import Alert
from streams.wiring import Wiring

POLL_S = 0.04
ASSESS_S = 1
_IDLE_POLL_S = 0.1
_SWEEP_S = 600  # For what moves with time alone, and for beliefs that a Redis rollback undid.
_SLICE = 25
_CPU_SHARE, _CPU_BURST_S = 0.25, 2
_TREND_STEPS = 50  # A point is kept each time the experiment has grown older by this fraction.


@dataclass
class _Case:
    """What the judge remembers of an experiment."""

    revision: int = 0
    assessed_at: float = 0
    due_at: float = 0
    due_read_to: float = math.inf  # When its next click window closes.
    report: bytes = b""
    state: str = ""
    trend_at: float = 0


class Judge:
    def __init__(self, wiring: Wiring) -> None:
        self._wiring = wiring
        self._cases: dict[int, _Case] = {}
        self._stamps: dict[int, float] = {}
        self._changes_seen = 0
        self._rested_at = 0.0

    async def run(self) -> None:
        """Until this worker no longer leads."""
        scanned_at = 0.0
        while self._wiring.leading:
            numbers = await self._moved() | self._edited()
            if time.monotonic() - scanned_at > ASSESS_S / 2:
                scanned_at = time.monotonic()
                numbers |= await self._due()
            ordered = sorted(numbers)
            for start in range(0, len(ordered), _SLICE):
                await self._review(ordered[start : start + _SLICE])
            await asyncio.sleep(POLL_S if numbers else _IDLE_POLL_S)

    async def _moved(self) -> set[int]:
        shards = await self._wiring.store.shards()
        found = await asyncio.gather(
            *(shard.changed(self._stamps.get(n, 0)) for n, shard in enumerate(shards))
        )
        self._stamps |= {n: changes[-1][1] for n, changes in enumerate(found) if changes}
        numbers = {number for changes in found for number, _ in changes}
        if max(numbers, default=0) > len(self._wiring.control.numbered):
            await self._wiring.control.catch_up()
        for number in numbers:
            case = self._cases.setdefault(number, _Case())
            case.due_at = min(case.due_at, case.assessed_at + ASSESS_S)
        return numbers

    def _edited(self) -> set[int]:
        changes = self._wiring.control.changes[self._changes_seen :]
        self._changes_seen += len(changes)
        numbers = {change.experiment.number for change in changes}
        for number in numbers:
            self._cases.setdefault(number, _Case()).due_at = 0
        return numbers

    async def _due(self) -> set[int]:
        read_to, now = (await self._wiring.store.progress()).read_to, time.time()
        for case in self._cases.values():
            if read_to >= case.due_read_to:
                case.due_at = min(case.due_at, case.assessed_at + ASSESS_S)
        return {number for number, case in self._cases.items() if now >= case.due_at}

    async def _review(self, numbers: Sequence[int]) -> None:
        store, now = self._wiring.store, time.time()
        experiments = [self._wiring.control.numbered[number] for number in numbers]
        cells, progress = await store.cells(experiments)
        began = time.thread_time()
        beliefs: dict[str, Belief] = {}
        assessed: list[tuple[Experiment, Assessment]] = []
        for experiment, rows in zip(experiments, cells, strict=True):
            counted = rows.counted(experiment, now)
            if now >= self._cases[experiment.number].due_at:
                assessment = assess(experiment, *counted, now, progress.read_to)
                self._schedule(experiment, counted, now, progress.read_to)
                assessed.append((experiment, assessment))
                beliefs[experiment.name] = assessment.belief
            else:
                beliefs[experiment.name] = believe(experiment, counted.tally, now)
        spent_s = time.thread_time() - began
        await store.publish_beliefs(beliefs)
        if assessed:
            await self._publish(assessed, now)
        for experiment, assessment in assessed:
            await self._act(experiment, assessment)
        await self._rest(spent_s)

    def _schedule(
        self, experiment: Experiment, counted: Counted, now: float, read_to: float
    ) -> None:
        case, options = self._cases[experiment.number], experiment.options
        closes = counted.tally.ends + options.click_window_s
        old_enough = experiment.created_at + options.min_duration_s
        case.assessed_at = now
        case.due_at = min(now + _SWEEP_S, old_enough if old_enough > now else math.inf)
        moments = [*closes[closes > read_to][:1].tolist(), old_enough]
        case.due_read_to = min((each for each in moments if each > read_to), default=math.inf)

    async def _publish(self, assessed: Sequence[tuple[Experiment, Assessment]], now: float) -> None:
        """Reports that changed go to the pbest topic. Redis keeps the last, and a trend."""
        messages, reports, points = [], {}, {}
        for experiment, assessment in assessed:
            case, name, arms = (
                self._cases[experiment.number],
                experiment.name,
                assessment.report.arms,
            )
            reports[name] = report = msgspec.json.encode(assessment.report)
            if report == case.report:
                continue
            messages.append(Message(self._wiring.topics.pbest, report, name.encode()))
            step_s = (now - experiment.created_at) / _TREND_STEPS
            if now - case.trend_at >= step_s or case.revision != experiment.revision:
                case.trend_at = now
                points[name] = TrendPoint(
                    now, [a.pbest for a in arms], [a.probability for a in arms]
                )
            case.report, case.revision = report, experiment.revision
        await self._wiring.store.save_reports(reports, points)
        await self._wiring.publisher.send(messages)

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
        """After a burst, leaves most of the core to intake and fold."""
        now = time.monotonic()
        self._rested_at = (
            max(self._rested_at, now - _CPU_BURST_S / _CPU_SHARE) + spent_s / _CPU_SHARE
        )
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
