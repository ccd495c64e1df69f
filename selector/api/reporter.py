"""Reports, from the counts as they are in Redis now."""

import asyncio
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import msgspec

from selector.analysis.report import Report, assess
from selector.experiments.experiment import Experiment
from selector.store.store import Store


class _Header(msgspec.Struct):
    revision: int


class Reporter:
    def __init__(self, store: Store) -> None:
        self._store = store
        # One thread, so that however many reports are asked for, select keeps most of its speed.
        self._thread = ThreadPoolExecutor(1, "report")

    async def report(self, experiment: Experiment) -> Report:
        # Read first, so that the counts are complete up to the watermark.
        watermark = (await self._store.progress()).watermark
        now = time.time()
        tallies = await self._store.tallies(experiment, now)
        [assessment] = await asyncio.get_running_loop().run_in_executor(
            self._thread, assess, [experiment], tallies.tally, tallies.holdout, now, watermark
        )
        return assessment.report

    async def recent(self, experiments: Iterable[Experiment]) -> list[Report | msgspec.Raw]:
        """The evaluator's last report of each, unless the experiment has changed since."""
        stored = await self._store.reports()
        reports: list[Report | msgspec.Raw] = []
        for experiment in experiments:
            text = stored.get(experiment.name)
            if text and msgspec.json.decode(text, type=_Header).revision >= experiment.revision:
                reports.append(msgspec.Raw(text))
            else:
                reports.append(await self.report(experiment))
        return reports

    async def arms_with_data(self, experiment: Experiment) -> set[str]:
        # Excluded events are data too: an exclusion can be undone.
        whole = msgspec.structs.replace(experiment, exclusions=())
        tallies = await self._store.tallies(whole, time.time())
        shown = tallies.tally.impressions[0].sum(axis=0)
        names = {arm.name for arm, count in zip(experiment.arms, shown, strict=True) if count}
        if tallies.holdout and experiment.options.control is not None:
            names.add(str(experiment.options.control))
        return names
