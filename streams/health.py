"""A worker's health and metrics."""

import time
from collections.abc import Mapping

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector

from selector.store.shard import DISPOSITIONS

STAGES = INTAKE, AGGREGATOR = "intake", "fold"  # As metric labels and probe replies name them.
STALLED_AFTER_S = 30  # Three session timeouts, so that a rebalance is not taken for a stall.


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
        self.count(dict.fromkeys(DISPOSITIONS, 0))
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

    def count(self, dispositions: Mapping[str, int]) -> None:
        for name in DISPOSITIONS:
            if name != "waiting":  # It is not final, and a counter cannot fall.
                self._events.labels(name).inc(dispositions[name])
