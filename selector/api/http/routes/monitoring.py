"""Probes, metrics and the health of the pipeline."""

import asyncio
import contextlib
import time
from collections.abc import Iterator

from litestar import Response, get
from litestar.di import NamedDependency as Inject
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4

from selector.api.access import Tokens
from selector.api.http.routes.dependencies import AnyRequest
from selector.api.messages import Accounting, Fault, Health, Probe
from selector.api.metrics import ServerMetrics, StateCollector
from selector.api.reporter import Reporter
from selector.api.snapshot.directory import Query, page_of
from selector.api.snapshot.memory import Snapshot
from selector.api.snapshot.refresh import Refresher
from selector.errors import Unavailable
from selector.store.heartbeats import Pulse
from selector.store.store import Store

_SILENT_S = 3  # Six heartbeats.
_BEHIND_S = 15  # Longer than the replacement of a dead worker takes.
_EXPERIMENTS_NAMED = 200  # In /metrics, each with up to ten arms.


@get("/healthz")
async def healthz(snapshot: Inject[Snapshot]) -> Probe:
    """200 while the process answers."""
    return Probe(snapshot.ready, snapshot.age_s)


@get("/readyz")
async def readyz(snapshot: Inject[Snapshot]) -> Probe:
    """200 once the server has a snapshot, whatever Redis and Kafka are doing."""
    snapshot.require_ready()
    return Probe(True, snapshot.age_s)


@get("/v1/accounting", role="client", response_type=Accounting)
async def accounting(store: Inject[Store]) -> dict[str, int]:
    """What became of every event that was read."""
    return (await store.progress()).accounting


async def _health(
    snapshot: Inject[Snapshot], refresher: Inject[Refresher], store: Inject[Store]
) -> Health:
    health, pulse = Health(snapshot.ready, snapshot.age_s, refresher.fault, None, None), None
    if health.redis_fault is None:
        try:
            progress, pulse = await asyncio.gather(store.progress(), store.pulse())
            health.lag_s = max(time.time() - progress.watermark, 0) if progress.watermark else None
            health.accounting, health.evaluator_lag_s = progress.accounting, pulse and pulse.lag_s
            await store.check_writable()
        except Unavailable as error:
            health.redis_fault = str(error)
    health.faults = list(_faults(health, pulse))
    return health


def _faults(health: Health, pulse: Pulse | None) -> Iterator[Fault]:
    if health.redis_fault:
        yield Fault("redis", health.redis_fault)
    elif pulse is None:
        yield Fault("worker_silent", "No worker has run yet. Start one with `adpick worker`.")
    elif pulse.silent_s > _SILENT_S:
        yield Fault("worker_silent", f"A worker has been silent for {pulse.silent_s:,.0f} s.")
    else:
        if health.lag_s is not None and health.lag_s > _BEHIND_S:
            yield Fault("counting_lag", f"Counting is {health.lag_s:,.0f} s behind the events.")
        if pulse.lag_s > _BEHIND_S:
            yield Fault("evaluator_lag", f"Evaluation is {pulse.lag_s:,.0f} s behind the counts.")


@get("/v1/health", role="client", dependencies={"status": _health})
async def health(status: Inject[Health]) -> Health:
    """The snapshot's age, the lag and the accounting. Answers during an outage too."""
    return status


@get("/metrics", media_type="text/plain", response_type=str, dependencies={"status": _health})
async def metrics(
    status: Inject[Health],
    snapshot: Inject[Snapshot],
    reporter: Inject[Reporter],
    metrics: Inject[ServerMetrics],
    tokens: Inject[Tokens],
    request: AnyRequest,
) -> Response[bytes]:
    """Prometheus metrics. They name the first experiments of the list, and count them all."""
    caller = tokens.scraper(dict(request.scope["headers"]).get(b"authorization"))
    entries, counts = await snapshot.directory.search(Query(caller.experiments if caller else None))
    first, _ = await page_of(entries if caller else [], "", _EXPERIMENTS_NAMED)
    summaries = []
    if status.redis_fault is None:
        with contextlib.suppress(Unavailable):
            named = [entry for entry in first if entry.state != "archived"]
            summaries = await reporter.summaries(snapshot, named)
    metrics.flush()
    state = StateCollector(status, counts.states, counts.kinds, summaries)
    text = await asyncio.to_thread(
        metrics.exposition, state, caller.allows if caller else lambda _: False
    )
    return Response(text, headers={"content-type": CONTENT_TYPE_PLAIN_0_0_4})


handlers = [healthz, readyz, accounting, health, metrics]
