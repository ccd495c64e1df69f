"""The Faust app: the evaluator as an agent on a keyed topic, and the leader's duties on timers.

Faust commits a record's offset even if its agent fails. That does no harm here, since evaluating
is idempotent and has a sweep behind it. It is why intake and the aggregator are not agents.
"""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterable, Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import faust
from aiokafka.conn import collect_hosts
from faust.app import BootStrategy
from faust.auth import OAuthCredentials, SASLCredentials
from faust.transport.drivers.aiokafka import AIOKafkaConsumerThread
from mode.threads import WorkerThread
from yarl import URL

from selector.errors import Unavailable
from selector.kafka.clients import KAFKA_FAULTS, client_options
from selector.kafka.topics import Topics
from selector.settings import Settings
from streams.evaluate import notices
from streams.evaluate.evaluator import Evaluator
from streams.group import SESSION_TIMEOUT_S

_WATCH_S = 0.5
_STOP_S = 3  # A consumer that cannot reach its broker goes on closing in the background.


class Stepping(Protocol):
    async def step(self) -> None: ...


class Duty(NamedTuple):
    """Work that one worker does for all. It starts afresh each time that a worker comes to lead."""

    every_s: float
    new: Callable[[], Stepping]


class _ConsumerOnly(BootStrategy):
    enable_kafka_producer = False  # The worker's one `Publisher` sends for every stage.


class _ConsumerThread(WorkerThread):
    """One that cannot reach Kafka closes slowly or fails to, and the worker waits for neither."""

    def start(self) -> None:
        self.daemon = True
        super().start()

    def run(self) -> None:
        with contextlib.suppress(asyncio.CancelledError, *KAFKA_FAULTS):  # The app has its crash.
            super().run()

    def stop(self) -> None:
        pass


class _App(faust.App):
    BootStrategy = _ConsumerOnly
    logger = logging.getLogger("faust")
    owned: frozenset[int] = frozenset()

    async def on_first_start(self) -> None:
        """There are no tables, and so no data folder to make."""

    def is_leader(self) -> bool:
        """The owner of partition 0 leads, which saves Faust's own topic for electing one."""
        return 0 in self.owned


async def run_faust(settings: Settings, evaluator: Evaluator, duties: Sequence[Duty]) -> None:
    """Returns only by raising what stopped the app. A Faust app cannot be started twice."""
    AIOKafkaConsumerThread.Worker = _ConsumerThread
    for name in ("faust", "mode"):  # An outage is logged once, where it is retried.
        logging.getLogger(name).setLevel(logging.CRITICAL)
    partitions = await notices.partition_count(settings)
    await evaluator.control.catch_up()
    app = _App(Topics(settings).evaluator_group, **_options(settings))
    _add_evaluator(app, Topics(settings).changed, partitions, evaluator)
    for duty in duties:
        _add_duty(app, duty)
    starting = asyncio.create_task(app.start())  # It waits for ever on a consumer that has crashed.
    try:
        while not app.crashed:
            await asyncio.sleep(_WATCH_S)
            if starting.done():
                starting.result()
        raise app.crash_reason or Unavailable("Faust stopped")
    finally:
        starting.cancel()
        await asyncio.wait([starting, asyncio.create_task(app.stop())], timeout=_STOP_S)


def _add_evaluator(app: _App, topic: str, partitions: int, evaluator: Evaluator) -> None:
    @app.agent(app.topic(topic, key_serializer="raw", value_serializer="raw"), name="evaluator")
    async def evaluate(records: AsyncIterable[bytes | None]) -> None:
        async for record in records:
            evaluator.notice(notices.decode(record))

    @app.on_partitions_assigned.connect
    async def take(_: object, /, *arguments: Any, **__: Any) -> None:
        app.owned = frozenset(each.partition for each in arguments[0])
        evaluator.assign(app.owned, partitions)


def _add_duty(app: _App, duty: Duty) -> None:
    current: Stepping | None = None

    @app.on_partitions_assigned.connect
    async def resign(*_: object, **__: object) -> None:
        nonlocal current
        current = current if app.is_leader() else None

    async def step() -> None:
        nonlocal current
        current = current or duty.new()
        with contextlib.suppress(Unavailable, *KAFKA_FAULTS):  # The next step tries again.
            await current.step()

    app.timer(duty.every_s, on_leader=True, traced=False)(step)


def _options(settings: Settings) -> dict[str, Any]:
    client = client_options(settings)
    hosts = collect_hosts(client["bootstrap_servers"])
    return {
        "loop": asyncio.get_running_loop(),
        "env": {},  # Or else some 80 variables, such as WEB_PORT, would override what follows.
        "web_enabled": False,
        "broker": [URL.build(scheme="kafka", host=host, port=port) for host, port, _ in hosts],
        "broker_client_id": client["client_id"],
        "broker_credentials": _credentials(client),
        "ssl_context": client["ssl_context"],
        "broker_session_timeout": SESSION_TIMEOUT_S,
        "broker_heartbeat_interval": 1,
        # A join is answered only when the rebalance ends, which can take a session timeout.
        "broker_request_timeout": 3 * SESSION_TIMEOUT_S,
        "broker_rebalance_timeout": SESSION_TIMEOUT_S,
        "consumer_auto_offset_reset": "earliest",
        "table_standby_replicas": 0,  # It then deals the partitions out in turn.
        "topic_allow_declare": False,
        "topic_disable_leader": True,
        "stream_wait_empty": False,
    }


def _credentials(client: Mapping[str, Any]) -> OAuthCredentials | SASLCredentials | None:
    if not client["security_protocol"].startswith("SASL"):
        return None
    if provider := client.get("sasl_oauth_token_provider"):
        return OAuthCredentials(oauth_cb=provider, ssl_context=client["ssl_context"])
    return SASLCredentials(
        username=client["sasl_plain_username"],
        password=client["sasl_plain_password"],
        mechanism=client["sasl_mechanism"],
        ssl_context=client["ssl_context"],
    )
