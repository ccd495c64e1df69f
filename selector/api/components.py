"""Builds a server process's components, gives each what it needs, and runs them."""

import asyncio
import contextlib
import gc
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import structlog

from selector.api.access import Tokens
from selector.api.admin_service import AdminService
from selector.api.adoption import Adopter
from selector.api.metrics import ServerMetrics
from selector.api.reporter import Reporter
from selector.api.select_service import SelectService
from selector.api.snapshot.file import SnapshotFile
from selector.api.snapshot.memory import Snapshot
from selector.api.snapshot.refresh import Refresher
from selector.errors import AdpickError
from selector.kafka.clients import retry_forever
from selector.kafka.control import ControlLog
from selector.kafka.installation import provision
from selector.kafka.publisher import Publisher
from selector.settings import Settings
from selector.store.store import Store

log = structlog.get_logger()

_TEMPLATES_S = 1  # For Kafka to give the templates at start-up, and take their changes at the end.
_PATIENCE_S = 5  # For a job to finish or end, and between restarts, so that the log stays readable.


@dataclass(frozen=True)
class ServeOptions:
    """The flags of `adpick serve`."""

    host: str
    port: int
    grpc_port: int | None
    workers: int
    snapshot_file: Path | None


class Components:
    def __init__(self, settings: Settings, options: ServeOptions) -> None:
        self._options = options
        self.tokens = Tokens(settings)
        self.metrics = ServerMetrics()
        self.snapshot = Snapshot()
        self.store = Store(settings)
        self.publisher = Publisher(settings)
        self.control = ControlLog(settings, partial(self.snapshot.update_experiments, shared=True))
        self.adopter = Adopter(self.snapshot, self.control)
        self.select_service = SelectService(self.snapshot, self.adopter, self.metrics)
        self.refresher = Refresher(self.snapshot, self.store)
        self.reporter = Reporter(self.store)
        self.admin = AdminService(self.control, self.store)
        path = options.snapshot_file
        self._file = path and SnapshotFile(path, settings.prefix, self.snapshot)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with contextlib.AsyncExitStack() as stack:
            await stack.enter_async_context(self.store)
            await stack.enter_async_context(self.publisher)
            await self.refresher.refresh()
            jobs = [self.control.follow, self.refresher.run, self.refresher.rebuild]
            jobs += [self.admin.mirror, self.metrics.run]
            if self._file:
                self._file.restore()
                stack.push_async_callback(self._file.save)
                jobs.append(self._file.run)
            stack.callback(self.metrics.flush)
            for job in jobs:
                stack.push_async_callback(_cancel, asyncio.create_task(_keep_running(job)))
            stack.push_async_callback(self.adopter.drain, _TEMPLATES_S)
            await self._provision(stack)
            await self._serve_grpc(stack)
            gc.freeze()  # A full collection of everything imported would stall requests.
            yield

    async def _provision(self, stack: contextlib.AsyncExitStack) -> None:
        """Sets a new installation up, so that its reports work before any worker has run."""
        set_up = retry_forever("set-up", lambda: provision(self.control, self.store))
        task = asyncio.create_task(set_up)
        stack.push_async_callback(_cancel, task)
        is_new = self.snapshot.ready and not self.snapshot.experiments
        await asyncio.wait([task], timeout=_PATIENCE_S if is_new else _TEMPLATES_S)

    async def _serve_grpc(self, stack: contextlib.AsyncExitStack) -> None:
        host, port, shared = self._options.host, self._options.grpc_port, self._options.workers > 1
        if port is not None:
            from selector.api.grpc.server import Servicer, serve_grpc  # grpc is slow to import.

            servicer = Servicer(self.select_service, self.tokens, self.metrics)
            server = serve_grpc(servicer, lambda: self.snapshot.ready, host, port, shared)
            await stack.enter_async_context(server)


async def _keep_running(job: Callable[[], Awaitable[None]]) -> None:
    """Restarts a background job that fails, so that select keeps working."""
    while True:
        try:
            await job()
        except AdpickError as error:
            log.error("a background job failed", job=job.__qualname__, cause=str(error))
        except Exception:
            log.exception("a background job failed", job=job.__qualname__)
        await asyncio.sleep(_PATIENCE_S)


async def _cancel(task: asyncio.Task[object]) -> None:
    task.cancel()
    await asyncio.wait([task], timeout=_PATIENCE_S)
