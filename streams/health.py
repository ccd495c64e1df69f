"""A worker's health and metrics."""

import time
from collections.abc import Mapping

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector

from selector.store.shard import OUTCOMES

STAGES = ("intake", "fold")
STALLED_AFTER_S = 30


class WorkerHealth:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._progressed_at: dict[str, float] = {}
        self._events = Counter(
            "adpick_worker_events", "Events settled here.", ["outcome"], registry=registry
        )
        self._lag = Gauge(
            "adpick_worker_consumer_lag",
            "Records (intake) or blocks (fold) not yet read from this worker's partitions.",
            ["stage"],
            registry=registry,
        )
        self.shards = Gauge("adpick_worker_shards", "Shards that it owns.", registry=registry)
        healthy = Gauge("adpick_worker_healthy", "1 while it makes progress.", registry=registry)
        healthy.set_function(lambda: not self.stalled())
        self.count(dict.fromkeys(OUTCOMES, 0))
        for stage in STAGES:
            self.lag(stage, 0)

    def progress(self, stage: str) -> None:
        """The stage has done some of its work, or has seen that there is none."""
        self._progressed_at[stage] = time.monotonic()

    def stalled(self) -> list[str]:
        since = time.monotonic() - STALLED_AFTER_S
        return [stage for stage in STAGES if self._progressed_at.get(stage, since) <= since]

    def lag(self, stage: str, records: int) -> None:
        self._lag.labels(stage).set(records)

    def count(self, outcomes: Mapping[str, int]) -> None:
        for outcome in OUTCOMES:
            if outcome != "waiting":  # It is not settled, and can fall.
                self._events.labels(outcome).inc(outcomes[outcome])
