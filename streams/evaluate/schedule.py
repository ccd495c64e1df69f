"""What the evaluator remembers of one experiment: when to assess it next, and what it last said."""

import math
from dataclasses import dataclass

from selector.analysis.report.schema import Report
from selector.experiments.experiment import Experiment
from selector.store.store import TrendPoint

ASSESS_S = 1  # The least time between assessments: the width of the finest period.
_SWEEP_S = 600  # The most: for what time alone changes, and beliefs that a rollback undid.
_TREND_STEPS = 50  # A point is kept each time the experiment has grown older by a fiftieth.


@dataclass
class ScheduleEntry:
    assessed_at: float = 0
    due_at: float = 0
    due_watermark: float = math.inf  # When a window next closes.
    published: bytes = b""
    state: str = ""
    trend_at: float = 0
    trend_revision: int = 0

    def bring_forward(self, every_s: float = ASSESS_S) -> None:
        self.due_at = min(self.due_at, self.assessed_at + every_s)

    def postpone(self, now: float, watermark: float = math.inf) -> None:
        self.assessed_at, self.due_at, self.due_watermark = now, now + _SWEEP_S, watermark

    def trend_point(self, experiment: Experiment, report: Report, now: float) -> TrendPoint | None:
        step_s = (now - experiment.created_at) / _TREND_STEPS
        if now - self.trend_at < step_s and self.trend_revision == experiment.revision:
            return None
        self.trend_at, self.trend_revision = now, experiment.revision
        arms = report.arms
        return TrendPoint(now, [arm.pbest for arm in arms], [arm.probability for arm in arms])
