"""The worker: one Faust app whose services are the control log, intake, fold and the leader's."""

import asyncio
import functools
import gc
import logging
import os
import signal
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

import faust
from faust.app import BootStrategy
from mode import Service
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from selector.errors import AdpickError
from selector.events.mapping import readers
from selector.kafka.clients import KAFKA_FAULTS, persist
from selector.settings import Settings
from streams.aggregate.aggregator import Fold
from streams.evaluate.announcer import run_announcer
from streams.evaluate.evaluator import Judge
from streams.evaluate.watchdog import run_watchdog
from streams.health import WorkerHealth
from streams.intake.consumer import run_intake
from streams.wiring import Wiring

Job = Callable[[], Awaitable[None]]


class _OwnConsumers(BootStrategy):
    """Faust's consumer commits a failed batch and undoes seeks, so our services bring their own."""

    def server(self) -> Iterable[Any]:
        return self.web_server()


class _App(faust.App):
    BootStrategy = _OwnConsumers
    logger = logging.getLogger("faust")

    def _create_directories(self) -> None:
        """There are no tables, and so no data folder."""

    async def _wait_for_table_recovery_completed(self) -> bool:
        return False


class _Stage(Service):
    """Runs a job through outages. Any other failure ends the worker."""

    logger = logging.getLogger("faust")

    def __init__(self, name: str, job: Job, outcome: asyncio.Future[None]) -> None:
        super().__init__()
        self._name, self._job, self._outcome = name, job, outcome

    @Service.task
    async def _run(self) -> None:
        try:
            await persist(self._name, self._job, *KAFKA_FAULTS)
        except Exception as error:
            if not self._outcome.done():
                self._outcome.set_exception(error)


async def run_worker(settings: Settings, host: str, port: int | None) -> None:
    """Until SIGTERM or Ctrl-C."""
    readers(settings)  # A wrong mapping is refused before anything is created or read.
    loop = asyncio.get_running_loop()
    outcome: asyncio.Future[None] = loop.create_future()
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(
            number, lambda: None if outcome.done() else outcome.set_result(None)
        )
    async with Wiring(settings) as wiring:
        app = _App(
            settings.prefix, loop=loop, web_enabled=port is not None, web_bind=host, web_port=port
        )
        _add_pages(app, wiring.health)
        for name, job in _jobs(wiring).items():
            app.add_dependency(_Stage(name, job, outcome))
        # A round makes tens of thousands of short-lived objects, and none of them in a cycle.
        gc.freeze()
        gc.set_threshold(30_000, 3, 3)
        try:
            await _start(app, host, port)
            await outcome
        finally:
            await app.stop()


async def _start(app: faust.App, host: str, port: int | None) -> None:
    try:
        await app.start()
    except OSError as error:
        raise AdpickError(
            f"cannot listen on {host}:{port}: {os.strerror(error.errno or 0)}"
        ) from None


def _jobs(wiring: Wiring) -> dict[str, Job]:
    async def lead(job: Job) -> None:
        while True:
            if wiring.leading:
                await job()
            await asyncio.sleep(0.2)

    return {
        "control": wiring.control.follow,
        "intake": functools.partial(run_intake, wiring),
        "fold": Fold(wiring).run,
        "judge": functools.partial(lead, lambda: Judge(wiring).run()),
        "announcer": functools.partial(lead, lambda: run_announcer(wiring)),
        "watchdog": functools.partial(lead, lambda: run_watchdog(wiring)),
    }


def _add_pages(app: faust.App, health: WorkerHealth) -> None:
    async def probe(view: Any, request: object) -> Any:
        stalled = health.stalled()
        return view.json({"stalled": stalled}, status=503 if stalled else 200)

    async def metrics(view: Any, request: object) -> Any:
        page = generate_latest(health.registry)
        return view.bytes(page, headers={"Content-Type": CONTENT_TYPE_LATEST})

    for path, page in {"/healthz": probe, "/readyz": probe, "/metrics": metrics}.items():
        app.page(path, name=path)(page)
