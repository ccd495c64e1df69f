"""The worker: one Faust app whose services are the stages, and the one place that joins them."""

import asyncio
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
from selector.kafka.clients import KAFKA_FAULTS, retry_forever
from selector.kafka.control import ControlLog
from selector.kafka.publisher import Publisher
from selector.kafka.topics import Topics
from selector.settings import Settings
from selector.store.connection import WORKER_TIMEOUT_S
from selector.store.store import Store
from streams.aggregate.aggregator import Aggregator
from streams.alerter import Alerter
from streams.evaluate.announcer import Announcer
from streams.evaluate.evaluator import Evaluator
from streams.evaluate.watchdog import Watchdog
from streams.health import WorkerHealth
from streams.intake.consumer import Intake
from streams.intake.dispatch import Dispatcher
from streams.intake.encoder import Catalog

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

    def __init__(self, name: str, job: Job, finished: asyncio.Future[None]) -> None:
        super().__init__()
        self._name, self._job, self._finished = name, job, finished

    @Service.task
    async def _run(self) -> None:
        try:
            await retry_forever(self._name, self._job, *KAFKA_FAULTS)
        except Exception as error:
            if not self._finished.done():
                self._finished.set_exception(error)


async def run_worker(settings: Settings, host: str, port: int | None) -> None:
    """Until SIGTERM or Ctrl-C."""
    loop = asyncio.get_running_loop()
    finished: asyncio.Future[None] = loop.create_future()
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(
            number, lambda: None if finished.done() else finished.set_result(None)
        )
    async with Store(settings, WORKER_TIMEOUT_S) as store, Publisher(settings) as publisher:
        jobs = _jobs(settings, store, publisher, health := WorkerHealth())
        app = _App(
            settings.prefix, loop=loop, web_enabled=port is not None, web_bind=host, web_port=port
        )
        _add_pages(app, health)
        for name, job in jobs.items():
            app.add_dependency(_Stage(name, job, finished))
        # A round makes tens of thousands of short-lived objects, and none of them in a cycle.
        gc.freeze()
        gc.set_threshold(30_000, 3, 3)
        try:
            await _start(app, host, port)
            await finished
        finally:
            await app.stop()


async def _start(app: faust.App, host: str, port: int | None) -> None:
    try:
        await app.start()
    except OSError as error:
        raise AdpickError(
            f"cannot listen on {host}:{port}: {os.strerror(error.errno or 0)}"
        ) from None


def _jobs(
    settings: Settings, store: Store, publisher: Publisher, health: WorkerHealth
) -> dict[str, Job]:
    topics, catalog, alerter = Topics(settings), Catalog(), Alerter(publisher)
    control = ControlLog(settings, on_change=catalog.learn)
    dispatcher = Dispatcher(topics.blocks, catalog, control, publisher)
    intake = Intake(settings, control, store, dispatcher, alerter, health)
    aggregator = Aggregator(settings, control, store, publisher, alerter, health)

    def evaluator() -> Evaluator:
        counts, backlog = aggregator.wait_for_counts, intake.is_backlogged
        return Evaluator(topics.pbest, control, store, publisher, alerter, counts, backlog)

    async def lead(new_duty: Callable[[], Evaluator | Announcer | Watchdog]) -> None:
        """A duty starts afresh each time that this worker becomes the leader."""
        while True:
            duty = new_duty()
            while aggregator.is_leader():
                await duty.step()
            await asyncio.sleep(0.2)

    return {
        "control": control.follow,
        "intake": intake.run,
        "aggregator": aggregator.run,
        "evaluator": lambda: lead(evaluator),
        "announcer": lambda: lead(lambda: Announcer(control, store, publisher)),
        "watchdog": lambda: lead(lambda: Watchdog(store, alerter)),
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
