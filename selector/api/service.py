"""One server process's parts, and their life cycle."""

import asyncio
import contextlib
import gc
from collections.abc import AsyncIterator, Awaitable, Callable

import structlog

from selector.api.access import Tokens
from selector.api.admin_service import Editor
from selector.api.metrics import Meter
from selector.api.options import ServeOptions
from selector.api.reporter import Reporter
from selector.api.selection import Selection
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

_RESTART_S = 5


class Service:
    def __init__(self, settings: Settings, options: ServeOptions) -> None:
        self.options = options
        self.tokens = Tokens(settings)
        self.meter = Meter()
        self.snapshot = Snapshot()
        self.selection = Selection(self.snapshot, self.meter)
        self.store = Store(settings)
        self.publisher = Publisher(settings)
        self.control = ControlLog(settings, on_change=self.snapshot.update)
        self.refresher = Refresher(self.snapshot, self.store)
        self.reporter = Reporter(self.store)
        self.editor = Editor(self.control, self.store)
        path = options.snapshot_file
        self._file = path and SnapshotFile(path, settings.prefix, self.snapshot)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with contextlib.AsyncExitStack() as stack:
            await stack.enter_async_context(self.store)
            await stack.enter_async_context(self.publisher)
            await self.refresher.refresh()
            jobs = [self.control.follow, self.refresher.run, self.refresher.rebuild]
            jobs += [self.editor.mirror, self.meter.run]
            if self._file:
                self._file.restore()
                stack.push_async_callback(self._file.save)
                jobs.append(self._file.run)
            stack.callback(self.meter.flush)
            for job in jobs:
                stack.push_async_callback(_end, asyncio.create_task(_keep_running(job)))
            await self._prepare(stack)
            await self._serve_grpc(stack)
            gc.freeze()  # A full collection of everything imported would stall requests.
            yield

    async def _prepare(self, stack: contextlib.AsyncExitStack) -> None:
        """Sets a new installation up, so that its reports work before any worker has run."""
        task = asyncio.create_task(
            retry_forever("set-up", lambda: provision(self.control, self.store))
        )
        stack.push_async_callback(_end, task)
        if self.snapshot.ready and not self.snapshot.experiments:
            await asyncio.wait([task], timeout=_RESTART_S)

    async def _serve_grpc(self, stack: contextlib.AsyncExitStack) -> None:
        host, port, shared = self.options.host, self.options.grpc_port, self.options.workers > 1
        if port is not None:
            from selector.api.grpc.server import serve_grpc  # grpc is slow to import.

            await stack.enter_async_context(serve_grpc(self, host, port, shared))


async def _keep_running(job: Callable[[], Awaitable[None]]) -> None:
    """Whatever goes wrong in the background, select goes on."""
    while True:
        try:
            await job()
        except AdpickError as error:
            log.error("a background job failed", job=job.__qualname__, cause=str(error))
        except Exception:
            log.exception("a background job failed", job=job.__qualname__)
        await asyncio.sleep(_RESTART_S)


async def _end(task: asyncio.Task[object]) -> None:
    task.cancel()
    await asyncio.wait([task], timeout=_RESTART_S)
