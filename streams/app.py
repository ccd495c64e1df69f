"""The worker: the one place that joins the stages, and runs them."""

import asyncio
import contextlib
import gc
import signal
from collections.abc import Awaitable, Callable
from functools import partial

import numpy as np

from selector.experiments.experiment import Experiment
from selector.kafka.control import ControlLog
from selector.kafka.publisher import Publisher
from selector.kafka.topics import Topics
from selector.settings import Settings
from selector.store.connection import WORKER_TIMEOUT_S
from selector.store.store import Store
from streams.aggregate.aggregator import Aggregator
from streams.alerter import Alerter
from streams.evaluate import watchdog
from streams.evaluate.announcer import Announcer
from streams.evaluate.evaluator import Evaluator
from streams.evaluate.faust_app import Duty, run_faust
from streams.evaluate.notices import Notifier
from streams.evaluate.outlets import Outlets
from streams.evaluate.tidier import Tidier
from streams.health import AGGREGATOR, EVALUATOR, INTAKE, WorkerHealth
from streams.intake.consumer import Intake
from streams.intake.dispatch import Dispatcher
from streams.intake.encoder import Catalog
from streams.probes import serve_probes

Job = Callable[[], Awaitable[None]]

_ANNOUNCE_S = 0.1  # The announcer looks only in memory, so it can look often.
_TIDY_S = 1  # A template is looked at only ten times in its `idle_s`.
_LARGEST_REUSED_BYTES = 16 * 2**20


async def run_worker(settings: Settings, host: str, port: int | None) -> None:
    """Until SIGTERM or Ctrl-C. Stages run through outages, and any other failure ends them all."""
    stopped, health = asyncio.Event(), WorkerHealth()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopped.set)
    async with (
        Store(settings, WORKER_TIMEOUT_S) as store,
        Publisher(settings) as publisher,
        serve_probes(health, host, port) if port else contextlib.nullcontext(),
    ):
        stages = [health.supervise(*each) for each in _jobs(settings, store, publisher, health)]
        tasks = [asyncio.ensure_future(each) for each in (stopped.wait(), *stages)]
        tune_memory()
        try:
            await next(asyncio.as_completed(tasks))
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)


def tune_memory() -> None:
    """For rounds and batches, which make much that lives only for a moment."""
    # A round makes tens of thousands of objects, and none of them in a cycle.
    gc.freeze()
    gc.set_threshold(30_000, 3, 3)
    # glibc gives freed memory back to the kernel, and each batch then faults it in again. Once it
    # has freed a block, it keeps up to twice that much: the dynamic threshold of mallopt(3).
    np.empty(_LARGEST_REUSED_BYTES, np.uint8)


def _jobs(
    settings: Settings, store: Store, publisher: Publisher, health: WorkerHealth
) -> list[tuple[str, Job]]:
    def on_change(experiments: list[Experiment]) -> None:
        catalog.learn(experiments)
        evaluator.edit(experiments)

    topics, catalog, alerter = Topics(settings), Catalog(), Alerter(publisher)
    control, notifier = ControlLog(settings, on_change), Notifier(settings, publisher)
    dispatcher = Dispatcher(topics.blocks, catalog, control, publisher)
    intake = Intake(settings, control, store, dispatcher, alerter, health)
    aggregator = Aggregator(settings, control, store, publisher, alerter, health, notifier.add)
    outlets = Outlets(topics.pbest, control, store, publisher, alerter)
    evaluator = Evaluator(control, store, outlets, health, intake.is_backlogged)
    duties = [
        Duty(_ANNOUNCE_S, partial(Announcer, control, store, publisher)),
        Duty(watchdog.EVERY_S, partial(watchdog.Watchdog, store, alerter)),
        Duty(_TIDY_S, partial(Tidier, control, store)),
    ]
    return [
        ("control", control.follow),
        (INTAKE, intake.run),
        (AGGREGATOR, aggregator.run),
        ("notifier", notifier.run),
        (EVALUATOR, partial(run_faust, settings, evaluator, duties)),
        *((EVALUATOR, job) for job in evaluator.jobs()),
    ]
