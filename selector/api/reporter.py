"""Reports, from the counts as they are in Redis now, and summaries for lists."""

import asyncio
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from msgspec.structs import replace

from selector.analysis.batches import in_batches
from selector.analysis.report import Report, assess
from selector.analysis.report.summary import StoredSummary, Summary, summarise
from selector.analysis.report.timeline import Days, Rates, days_of, rates_of
from selector.api.snapshot.directory import Entry
from selector.api.snapshot.memory import Snapshot
from selector.experiments.experiment import Experiment
from selector.store.aggregates import AggregateRows, by_day, tallies
from selector.store.store import Store


class Reporter:
    def __init__(self, store: Store) -> None:
        self._store = store
        # One thread, so that however many reports are asked for, select keeps most of its speed.
        self._thread = ThreadPoolExecutor(1, "report")

    async def report(self, experiment: Experiment) -> Report:
        [report] = await self.reports([experiment])
        if isinstance(report, Exception):
            raise report
        return report

    async def reports(self, experiments: Sequence[Experiment]) -> list[Report | Exception]:
        if not experiments:
            return []
        rows, progress = await self._store.rows(experiments)

        def compute(batch: Sequence[Experiment], rows: Sequence[AggregateRows]) -> list[Report]:
            assessed = assess(batch, *tallies(batch, rows), time.time(), progress.watermark)
            return [each.report for each in assessed]

        return await self._in_thread(lambda: in_batches(experiments, rows, compute))

    async def summaries(self, snapshot: Snapshot, entries: Sequence[Entry]) -> list[Summary]:
        """The evaluator's last summary of each, unless the experiment has changed since."""
        attention = {entry.name: entry.attention for entry in entries}
        experiments = [each for each in map(snapshot.experiments.get, attention) if each]
        stored = map(
            StoredSummary.decode, await self._store.summaries([e.name for e in experiments])
        )
        found = {
            experiment.name: each.summary
            for experiment, each in zip(experiments, stored, strict=True)
            if each and each.is_of(experiment)
        }
        stale = [each for each in experiments if each.name not in found]
        for each, report in zip(stale, await self.reports(stale), strict=True):
            found[each.name] = summarise(each, report if isinstance(report, Report) else None)
        return [replace(found[each.name], attention=attention[each.name]) for each in experiments]

    async def days(self, experiment: Experiment) -> Days:
        [rows], _ = await self._store.rows([experiment])
        return await self._in_thread(lambda: days_of(experiment, by_day(experiment, rows)))

    async def rates(
        self, experiment: Experiment, outcome: str, arms: Sequence[int], points: int
    ) -> Rates:
        [rows], _ = await self._store.rows([experiment])
        return await self._in_thread(
            lambda: rates_of(experiment, rows.tallies(experiment).tally, outcome, arms, points)
        )

    async def arms_with_data(self, experiment: Experiment) -> set[str]:
        # Excluded events are data too: an exclusion can be undone.
        whole = replace(experiment, exclusions=())
        tallies = await self._store.tallies(whole, time.time())
        shown = tallies.tally.impressions[0].sum(axis=0)
        names = {arm.name for arm, count in zip(experiment.arms, shown, strict=True) if count}
        if tallies.holdout and experiment.options.control is not None:
            names.add(str(experiment.options.control))
        return names

    async def _in_thread[T](self, compute: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, compute)
