"""The worker's /healthz, /readyz and /metrics. They answer whatever Kafka and Redis are doing."""

import contextlib
import os
from collections.abc import AsyncIterator, Callable
from functools import partial

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from selector.errors import AdpickError
from streams.health import Probe, WorkerHealth


@contextlib.asynccontextmanager
async def serve_probes(health: WorkerHealth, host: str, port: int) -> AsyncIterator[None]:
    app = web.Application()
    app.router.add_get("/healthz", partial(_probe, health.liveness))
    app.router.add_get("/readyz", partial(_probe, health.readiness))
    app.router.add_get("/metrics", partial(_metrics, health))
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            cause = os.strerror(error.errno or 0)
            raise AdpickError(f"cannot listen on {host}:{port}: {cause}") from None
        yield
    finally:
        await runner.cleanup()


async def _probe(check: Callable[[], Probe], _: web.Request) -> web.Response:
    status, body = check()
    return web.json_response(body, status=status)


async def _metrics(health: WorkerHealth, _: web.Request) -> web.Response:
    page = generate_latest(health.registry)
    return web.Response(body=page, headers={"Content-Type": CONTENT_TYPE_LATEST})
