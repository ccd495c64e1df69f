"""A worker's health and metrics."""

import math
import time
from collections.abc import Awaitable, Callable, Mapping

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector

from selector.kafka.clients import KAFKA_FAULTS, fault_listener, retry_forever
from selector.store.shard import DISPOSITIONS

STAGES = INTAKE, AGGREGATOR = "intake", "fold"  # As metric labels and probe replies name them.
EVALUATOR = "evaluator"
# Every wait for Kafka or Redis times out far sooner, and the largest shard loads far sooner.
HUNG_AFTER_S = 300
STALLED_AFTER_S = 30  # Three session timeouts, so that a rebalance is not taken for a stall.

Probe = tuple[int, dict[str, object]]  # The status and the body.


class WorkerHealth:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._progressed_at = dict.fromkeys(STAGES, -math.inf)
        self._started_at = time.monotonic()
        self._faults: dict[str, tuple[float, str]] = {}  # Each stage's last, with its time.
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

    async def supervise(self, stage: str, job: Callable[[], Awaitable[None]]) -> None:
        """Runs a stage through outages, and notes each fault of a dependency that it meets."""

        def note(fault: BaseException) -> None:
            self._faults[stage] = time.monotonic(), str(fault) or type(fault).__name__

        if stage == EVALUATOR:
            self._progressed_at.setdefault(stage, -math.inf)
        with fault_listener.set(note):
            await retry_forever(stage, job, *KAFKA_FAULTS)

    def liveness(self) -> Probe:
        """Fails only where a restart would help: a stage neither works nor meets a fault."""
        since = time.monotonic() - HUNG_AFTER_S
        hung = [
            stage
            for stage, at in self._progressed_at.items()
            if max(at, self._started_at, self._faults.get(stage, (at,))[0]) <= since
        ]
        return 503 if hung else 200, self.readiness()[1] | {"hung": hung}

    def readiness(self) -> Probe:
        stalled = self.stalled()
        causes = {
            stage: cause
            for stage, (at, cause) in self._faults.items()
            if stage in stalled and at > self._progressed_at[stage]
        }
        return 503 if stalled else 200, {"stalled": stalled, "causes": causes}

    def progress(self, stage: str) -> None:
        """The stage has done some of its work, or has seen that there is none."""
        self._progressed_at[stage] = time.monotonic()

    def stalled(self) -> list[str]:
        since = time.monotonic() - STALLED_AFTER_S
        return [stage for stage, at in self._progressed_at.items() if at <= since]

    def lag(self, stage: str, records: int) -> None:
        self._lag.labels(stage).set(records)

    def count(self, dispositions: Mapping[str, int]) -> None:
        for name in DISPOSITIONS:
            if name != "waiting":  # It is not final, and a counter cannot fall.
                self._events.labels(name).inc(dispositions[name])
