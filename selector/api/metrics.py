"""Prometheus metrics of the server. Labels are routes, codes, experiments and their best arms."""

import asyncio
import os
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, get_args

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from selector.analysis.report.schema import State
from selector.analysis.report.summary import ATTENTION_KINDS, Summary
from selector.api.messages import Health
from selector.errors import AdpickError, ErrorReply

_ROUTES = ("select", "batch", "grpc")
# From one select, which takes about 10 µs, to a large batch on a busy machine.
_BUCKETS_S = (1e-5, 2.5e-5, 5e-5, 1e-4, 2.5e-4, 5e-4, 0.001, 0.0025, 0.005, 0.01, 0.05, 0.25, 1.0)
_FLUSH_S = 0.5  # How far behind a scrape may find the other processes' figures.
# Each name is a time series, and an installation may have a million.
_NAMES_COUNTED = 1000  # By a process. It counts the decisions of later ones together.
_OTHER = "(other)"


class LatencyBuffer:
    """One route's latencies, added up in plain numbers until the next flush."""

    def __init__(self, histogram: Histogram) -> None:
        self._histogram = histogram
        self._counts = [0] * (len(_BUCKETS_S) + 1)
        self._total_s = 0.0

    def observe(self, seconds: float) -> None:
        self._counts[bisect_left(_BUCKETS_S, seconds)] += 1
        self._total_s += seconds

    def flush(self) -> None:
        # The client library has no public way to make many observations at once.
        for bucket, count in zip(self._histogram._buckets, self._counts, strict=True):
            if count:
                bucket.inc(count)
        self._histogram._sum.inc(self._total_s)
        self._counts, self._total_s = [0] * len(self._counts), 0.0


class ServerMetrics:
    """The client library takes a lock for each update, so updates are buffered."""

    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        own = self._registry
        if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
            MultiProcessCollector(self._registry)  # type: ignore[no-untyped-call]
            own = CollectorRegistry()
        self._decisions = Counter(
            "adpick_decisions", "Decisions made.", ["experiment"], registry=own
        )
        self._errors = Counter(
            "adpick_errors", "Requests refused or failed.", ["code"], registry=own
        )
        latency = Histogram(
            "adpick_select_seconds",
            "Time taken to answer a select call.",
            ["route"],
            buckets=_BUCKETS_S,
            registry=own,
        )
        self._errors.labels("internal")
        self._names: set[str] = set()
        self.decisions: dict[str, int] = defaultdict(int)
        self.latencies = {route: LatencyBuffer(latency.labels(route)) for route in _ROUTES}

    def count_error(self, error: AdpickError) -> ErrorReply:
        """Counts the error, and returns its body."""
        self._errors.labels(error.code).inc()
        return ErrorReply.of(error)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_FLUSH_S)
            self.flush()

    def flush(self) -> None:
        for experiment, count in self.decisions.items():
            if len(self._names) < _NAMES_COUNTED:
                self._names.add(experiment)
            self._decisions.labels(experiment if experiment in self._names else _OTHER).inc(count)
        self.decisions.clear()
        for latency in self.latencies.values():
            latency.flush()

    def exposition(self, state: StateCollector, allows: Callable[[str], bool]) -> bytes:
        """It names only the experiments that `allows` does."""
        return generate_latest(_Scoped([self._registry, state], allows))


@dataclass
class _Scoped(Collector):
    collectors: Sequence[Collector]
    allows: Callable[[str], bool]

    def collect(self) -> Iterator[Metric]:
        for collector in self.collectors:
            for family in collector.collect():
                family.samples = [
                    sample
                    for sample in family.samples
                    if "experiment" not in sample.labels or self.allows(sample.labels["experiment"])
                ]
                yield family


@dataclass
class StateCollector(Collector):
    """Figures read at the time of a scrape. Those from Redis are absent while it is down."""

    health: Health
    states: Mapping[str, int]
    attention: Mapping[str, int]
    summaries: Sequence[Summary]  # Of the experiments that are shown by name.

    def collect(self) -> Iterator[Metric]:
        health = self.health
        for name, meaning, value in (
            ("ready", "Whether the server has a snapshot.", health.ready),
            ("redis_up", "Whether the server can read Redis.", health.redis_fault is None),
            ("snapshot_age_seconds", "Time since the snapshot was current.", health.snapshot_age_s),
            ("pipeline_lag_seconds", "How far counting is behind the clock.", health.lag_s),
            ("evaluator_lag_seconds", "How long new counts wait.", health.evaluator_lag_s),
        ):
            if value is not None:
                yield GaugeMetricFamily(f"adpick_{name}", meaning, value)
        if health.accounting is not None:
            yield from _accounting(health.accounting)
        yield from self._experiments()

    def _experiments(self) -> Iterator[Metric]:
        yield _gauges(
            "adpick_experiments",
            "Experiments, by state.",
            ["state"],
            ((state, self.states.get(state, 0)) for state in get_args(State)),
        )
        yield _gauges(
            "adpick_experiments_attention",
            "Experiments that need attention, by the reason.",
            ["kind"],
            ((kind, self.attention.get(kind, 0)) for kind in ATTENTION_KINDS),
        )
        yield _gauges(
            "adpick_attention",
            "1 for each reason that an experiment needs attention.",
            ["experiment", "kind"],
            ((each.name, kind, 1) for each in self.summaries for kind in each.attention),
        )
        yield _gauges(
            "adpick_pbest",
            "The chance that an arm is the best.",
            ["experiment", "arm"],
            ((each.name, arm.name, arm.pbest) for each in self.summaries for arm in each.arms),
        )


def _gauges(name: str, meaning: str, labels: list[str], rows: Iterable[tuple[Any, ...]]) -> Metric:
    family = GaugeMetricFamily(name, meaning, labels=labels)
    for *values, figure in rows:
        family.add_metric(values, figure)
    return family


def _accounting(accounting: dict[str, int]) -> Iterator[Metric]:
    counts = dict(accounting)
    yield CounterMetricFamily("adpick_events_read", "Events read.", counts.pop("read"))
    # It falls when the impressions arrive, so it cannot be a counter.
    yield GaugeMetricFamily(
        "adpick_events_waiting", "Clicks ahead of their impressions.", counts.pop("waiting")
    )
    family = CounterMetricFamily("adpick_events", "Events, by outcome.", labels=["outcome"])
    for label, count in counts.items():
        family.add_metric([label], count)
    yield family
