"""Joins the impression and click topics into a log that can be evaluated."""

import itertools
import time
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from selector.errors import AdpickError, NotFound
from selector.events.schema import Click, Impression
from selector.experiments.experiment import Experiment
from selector.kafka.control import ControlLog
from selector.offline.evaluate.estimators import GROUPS
from selector.offline.evaluate.log import SMALLEST_PROBABILITY, Batch
from selector.offline.tables.columns import Labels
from selector.ops.sample import read_inputs
from selector.settings import Settings


class _Shown(NamedTuple):
    ts_ms: int
    arm: int
    probability: float
    unit: int
    restricted: bool


class Joiner:
    """Counts as the service does: an impression once, and at most one click within its window."""

    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment
        self._arms = {arm.name: at for at, arm in enumerate(experiment.arms)}
        self._window_ms = experiment.options.click_window_s * 1000
        self._shown: dict[str, _Shown] = {}
        self._clicks: dict[str, tuple[int, float]] = {}
        self._fresh = itertools.count().__next__
        self._units: dict[str, int] = defaultdict(self._fresh)

    def add(self, event: Impression | Click, ts_ms: int) -> None:
        key = str(event.decision_id)
        if isinstance(event, Click):
            click = (ts_ms, event.value or 0.0)
            self._clicks[key] = min(click, self._clicks.get(key, click))
        elif str(event.experiment) == self._experiment.name and key not in self._shown:
            unit = self._fresh() if event.unit in (None, "") else self._units[str(event.unit)]
            arm = self._arms.get(str(event.arm), -1)
            chance = event.probability or 0.0
            self._shown[key] = _Shown(ts_ms, arm, chance, unit, bool(event.restricted))

    def log(self, now: float) -> Batch:
        columns = np.array([*self._shown.values()], dtype=float).reshape(-1, len(_Shown._fields))
        ts_ms, arms, probabilities, units, restricted = columns.T
        excluded = np.zeros(len(ts_ms), dtype=bool)
        for span in self._experiment.exclusions:
            excluded |= (span.start * 1000 <= ts_ms) & (ts_ms < span.end * 1000)
        unlogged = probabilities < SMALLEST_PROBABILITY
        rows = ~(excluded | unlogged | (arms < 0))
        if not rows.any():
            raise AdpickError(
                f"of {len(rows):,} impressions of {self._experiment.name!r} on the topic, none can "
                "be used. Publish each with the `probability` that select returned"
            )
        remarks = {
            "have no probability, and are left out": unlogged,
            "are in excluded spans or of unknown arms, and are left out": excluded | (arms < 0),
            "may yet be clicked, so the estimates run low": (
                rows & (ts_ms + self._window_ms > now * 1000)
            ),
            "were held out or chosen among fewer arms; policies that need the others run low": (
                rows & (restricted > 0)
            ),
        }
        rewards = np.array(list(itertools.starmap(self._reward, self._shown.items())))
        return Batch(
            arms=Labels(list(self._arms), arms.astype(np.int64)).only(rows),
            probabilities=probabilities[rows],
            outcomes={self._experiment.options.reward: rewards[rows]},
            groups=units[rows].astype(np.int64) % GROUPS,
            remarks={remark: int(hit.sum()) for remark, hit in remarks.items()},
        )

    def _reward(self, key: str, shown: _Shown) -> float:
        click = self._clicks.get(key)
        if click is None or click[0] - shown.ts_ms > self._window_ms:
            return 0.0
        return 1.0 if self._experiment.options.reward == "click" else click[1]


async def read_topic_log(settings: Settings, name: str) -> Batch:
    async with ControlLog(settings) as control:
        experiment = control.experiments.get(name)
    if experiment is None:
        raise NotFound(f"there is no experiment {name!r}")
    joiner = Joiner(experiment)
    async for event, ts_ms in read_inputs(settings):
        joiner.add(event, ts_ms)
    return joiner.log(time.time())
