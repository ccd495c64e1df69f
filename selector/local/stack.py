"""Kafka, Redis, a worker and a server, started together on loopback."""

import contextlib
import signal
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NoReturn

from pydantic import SecretStr

from selector.errors import AdpickError
from selector.local import data_folder
from selector.local.adpick import Server, Worker
from selector.local.kafka import ApacheKafka, memory_broker
from selector.local.ports import is_free, port_or_free
from selector.local.process import Process, running
from selector.local.redis import RedisServer
from selector.settings import Settings

Broker = Literal["apache", "memory"]


@dataclass(frozen=True, kw_only=True)
class Layout:
    """What to start. A port of 0 is any free port."""

    broker: Broker
    data_dir: Path | None = None  # With none, nothing is kept.
    http_port: int = 0
    kafka_port: int = 0  # These two give way to a free port if they are taken.
    redis_port: int = 0
    backends_only: bool = False
    server_args: Sequence[str] = ()


@dataclass(frozen=True)
class Stack:
    settings: Settings
    logs: Path
    processes: list[Process]

    def check(self) -> None:
        """Raises if a part has died."""
        for process in self.processes:
            process.check()

    def watch(self) -> NoReturn:
        while True:
            self.check()
            time.sleep(0.2)


@contextlib.contextmanager
def local_stack(settings: Settings, layout: Layout) -> Iterator[Stack]:
    """Yields once every part answers. `settings` gives everything but the addresses."""
    if not (layout.backends_only or is_free(layout.http_port)):
        raise AdpickError(f"cannot listen on port {layout.http_port}. Pass another --port, or 0.")
    with contextlib.ExitStack() as exits:
        if layout.data_dir:
            folder = exits.enter_context(data_folder.claimed(layout.data_dir))
        else:
            folder = Path(exits.enter_context(tempfile.TemporaryDirectory(prefix="adpick-")))
        stack = exits.enter_context(_backends(settings, layout, folder))
        yield stack if layout.backends_only else exits.enter_context(_services(stack, layout))


@contextlib.contextmanager
def _backends(settings: Settings, layout: Layout, folder: Path) -> Iterator[Stack]:
    persistence = {"appendonly": "yes"} if layout.data_dir else {}
    redis = RedisServer(folder / data_folder.REDIS, port_or_free(layout.redis_port), persistence)
    processes: list[Process] = [redis]
    with contextlib.ExitStack() as exits:
        if layout.broker == "apache":
            kafka = ApacheKafka(folder / data_folder.KAFKA, port_or_free(layout.kafka_port))
            processes.append(kafka)
            bootstrap = kafka.bootstrap
        else:
            bootstrap = exits.enter_context(memory_broker())
        exits.enter_context(running(*processes))
        addresses = {
            "kafka": bootstrap,
            "kafka_security": "PLAINTEXT",
            "redis": SecretStr(redis.url),
            "redis_cluster": False,
        }
        yield Stack(settings.model_copy(update=addresses), folder / data_folder.LOGS, processes)


@contextlib.contextmanager
def _services(backends: Stack, layout: Layout) -> Iterator[Stack]:
    worker = Worker(backends.settings, backends.logs)
    server = Server(backends.settings, backends.logs, layout.http_port, layout.server_args)
    with running(worker, server):
        settings = backends.settings.model_copy(update={"url": server.url})
        yield Stack(settings, backends.logs, [*backends.processes, worker, server])


def interrupt_on_signals() -> None:
    """Ctrl-C, SIGTERM and a closed terminal all raise KeyboardInterrupt, for an orderly stop."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # Ignored under nohup.
        signal.signal(signal.SIGHUP, signal.default_int_handler)
