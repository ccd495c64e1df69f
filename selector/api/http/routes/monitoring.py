"""Probes, metrics and the health of the pipeline."""

import asyncio
import contextlib
import time

from litestar import Response, get
from litestar.di import NamedDependency as Inject
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4

from selector.api.messages import Accounting, Health, Probe
from selector.api.metrics import ServerMetrics
from selector.api.snapshot.memory import Snapshot
from selector.api.snapshot.refresh import Refresher
from selector.errors import Unavailable
from selector.store.store import Store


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
    fault, lag_s, counts = refresher.fault, None, None
    if fault is None:
        try:
            progress = await store.progress()
            lag_s = max(time.time() - progress.watermark, 0) if progress.watermark else None
            counts = progress.accounting
        except Unavailable as error:
            fault = str(error)
    return Health(snapshot.ready, snapshot.age_s, fault, lag_s, counts)


@get("/v1/health", role="client", dependencies={"status": _health})
async def health(status: Inject[Health]) -> Health:
    """The snapshot's age, the lag and the accounting. Answers during an outage too."""
    return status


@get("/metrics", media_type="text/plain", response_type=str, dependencies={"status": _health})
async def metrics(
    status: Inject[Health], store: Inject[Store], metrics: Inject[ServerMetrics]
) -> Response[bytes]:
    """Prometheus metrics."""
    reports = []
    if status.redis_fault is None:
        with contextlib.suppress(Unavailable):
            reports = list((await store.reports()).values())
    metrics.flush()
    text = await asyncio.to_thread(metrics.exposition, status, reports)
    return Response(text, headers={"content-type": CONTENT_TYPE_PLAIN_0_0_4})


handlers = [healthz, readyz, accounting, health, metrics]
