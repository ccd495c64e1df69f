"""The leader's duty to retire idle arms, and to archive and then delete idle experiments."""

import asyncio
import time
from collections.abc import Sequence

from selector.experiments.experiment import Experiment
from selector.kafka.control import ControlLog
from selector.kafka.idle import IdleSweep
from selector.store.store import Store

_REST_PER_COST = 10  # So that a pass over every experiment takes a tenth of the core.


class Tidier:
    def __init__(self, control: ControlLog, store: Store) -> None:
        self._control, self._store = control, store
        self._sweep = IdleSweep(control, self._last_shown)

    async def step(self) -> None:
        if self._control.templates:
            await self._sweep.step((await self._store.progress()).watermark)

    async def _last_shown(self, experiments: Sequence[Experiment]) -> list[list[float]]:
        rows, _ = await self._store.rows(experiments)
        began = time.thread_time()
        shown = [each.last_shown(e) for e, each in zip(experiments, rows, strict=True)]
        await asyncio.sleep(_REST_PER_COST * (time.thread_time() - began))
        return shown
