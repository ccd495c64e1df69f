"""Probes, metrics and the health of the pipeline."""

import asyncio
import contextlib
import time

from litestar import Response, get
from litestar.di import NamedDependency as Given
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4

from selector.api.messages import Accounting, Health, Probe
from selector.api.service import Service
from selector.errors import Unavailable


@get("/healthz")
async def healthz(service: Given[Service]) -> Probe:
    """200 while the process answers."""
    return Probe(service.snapshot.ready, service.snapshot.age_s)


@get("/readyz")
async def readyz(service: Given[Service]) -> Probe:
    """200 once the server has a snapshot, whatever Redis and Kafka are doing."""
    service.snapshot.require_ready()
    return Probe(True, service.snapshot.age_s)


@get("/v1/accounting", role="client", replies=Accounting)
async def accounting(service: Given[Service]) -> dict[str, int]:
    """What became of every event that was read."""
    return (await service.store.progress()).accounting


@get("/v1/health", role="client")
async def health(service: Given[Service]) -> Health:
    """The snapshot's age, the lag and the accounting. Answers during an outage too."""
    return await _health(service)


@get("/metrics", media_type="text/plain", replies=str)
async def metrics(service: Given[Service]) -> Response[bytes]:
    """Prometheus metrics."""
    state = await _health(service)
    reports = []
    if state.redis_fault is None:
        with contextlib.suppress(Unavailable):
            reports = list((await service.store.reports()).values())
    service.meter.flush()
    text = await asyncio.to_thread(service.meter.exposition, state, reports)
    return Response(text, headers={"content-type": CONTENT_TYPE_PLAIN_0_0_4})


async def _health(service: Service) -> Health:
    fault, lag_s, counts = service.refresher.fault, None, None
    if fault is None:
        try:
            progress = await service.store.progress()
            lag_s = max(time.time() - progress.watermark, 0) if progress.watermark else None
            counts = progress.accounting
        except Unavailable as error:
            fault = str(error)
    return Health(service.snapshot.ready, service.snapshot.age_s, fault, lag_s, counts)


handlers = [healthz, readyz, accounting, health, metrics]
