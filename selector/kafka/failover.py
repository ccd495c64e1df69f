"""An aiokafka client that gets past a silent broker, and never has a topic created by asking.

aiokafka tries one broker at a time, and waits out the whole request timeout on one that accepts
connections but does not answer. This overrides its private methods, so its version is bounded.
"""

import asyncio
import contextlib
import functools
import random
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from typing import Any

from aiokafka.client import AIOKafkaClient, ConnectionGroup
from aiokafka.conn import AIOKafkaConnection, create_conn
from aiokafka.errors import KafkaConnectionError, KafkaError
from aiokafka.protocol.metadata import MetadataRequest

KAFKA_FAULTS = (KafkaError, TimeoutError, OSError)
_HEDGE_AFTER_S = 0.25  # The delay between connection attempts that RFC 8305 recommends.
_SUSPECT_AFTER_S = 1  # Longer than any of our long polls.
# A broker answers a connection's requests in order, so lookups get a connection of their own.
_LOOKUPS = max(ConnectionGroup) + 1
_CONNECTION_OPTIONS = (
    "client_id",
    "request_timeout_ms",
    "ssl_context",
    "security_protocol",
    "sasl_mechanism",
    "sasl_plain_username",
    "sasl_plain_password",
    "sasl_oauth_token_provider",
)


async def hedged[T](attempts: Sequence[Callable[[], Awaitable[T]]]) -> T:
    """The first answer. Each attempt starts once the one before has failed or is slow."""
    waiting, tasks, running = list(attempts), [], set[asyncio.Future[T]]()
    try:
        while waiting or running:
            if waiting:
                tasks.append(asyncio.ensure_future(waiting.pop(0)()))
                running.add(tasks[-1])
            done, running = await asyncio.wait(
                running,
                timeout=_HEDGE_AFTER_S if waiting else None,
                return_when=asyncio.FIRST_COMPLETED,
            )
            if answered := [task for task in done if not task.exception()]:
                return answered[0].result()
        return tasks[0].result()
    finally:
        for task in running:
            task.cancel()
            task.add_done_callback(lambda task: task.cancelled() or task.exception())


class FailoverClient(AIOKafkaClient):  # type: ignore[misc]
    _connecting: defaultdict[tuple[int, int], asyncio.Lock]
    _responsive: int | None  # The broker that answered the last lookup.

    async def bootstrap(self) -> None:
        """Raises the real cause, such as a wrong password, where aiokafka gives none."""
        asks = [functools.partial(self._ask_host, host, port) for host, port, _ in self.hosts]
        self.cluster.update_metadata(await hedged(asks))
        self._sync_task = asyncio.create_task(self._md_synchronizer())

    async def lookup(self, request: Any) -> Any:
        """Sends a request that any broker can answer, and that is safe to repeat."""

        async def ask(node: int) -> tuple[int, Any]:
            if self._is_open((node, _LOOKUPS)):
                # A broker closes a connection at its first request after its token has expired.
                with contextlib.suppress(KafkaConnectionError):
                    return node, await self.send(node, request, group=_LOOKUPS)
            await self._connection(node, _LOOKUPS)  # Unlike `send`, it raises the real cause.
            return node, await self.send(node, request, group=_LOOKUPS)

        nodes = [broker.nodeId for broker in self.cluster.brokers()]
        nodes.sort(key=lambda node: (node != self._responsive, random.random()))
        self._responsive, reply = await hedged([functools.partial(ask, node) for node in nodes])
        return reply

    async def metadata(self, topics: Iterable[str] | None) -> Any:
        names = None if topics is None else list(topics)
        return _unless_empty(
            await self.lookup(MetadataRequest(names, allow_auto_topic_creation=False))
        )

    async def send(self, node_id: int, request: Any, *, group: int = 0) -> Any:
        async with self._unless_fenced(node_id):
            return await super().send(node_id, request, group=group)

    def get_random_node(self) -> Any:
        known = self.cluster.broker_metadata(self._responsive)
        return self._responsive if known else super().get_random_node()

    async def _metadata_update(self, cluster_metadata: Any, topics: Iterable[str] | None) -> bool:
        self._responsive = None  # One that is cut off from the controller answers, but is stale.
        try:
            reply = await self.metadata(topics or None)
        except KAFKA_FAULTS:
            cluster_metadata.failed_update(None)
            return False
        cluster_metadata.update_metadata(reply)
        return True

    async def _get_conn(self, node_id: int, *, group: int = 0) -> AIOKafkaConnection | None:
        try:
            return await self._connection(node_id, group)
        except KAFKA_FAULTS:
            self.force_metadata_update()
            return None

    async def _connection(self, node: int, group: int) -> AIOKafkaConnection:
        """aiokafka has one lock for all brokers, so a silent one would hold up the others."""
        key = node, group
        if not self._is_open(key):
            async with self._unless_fenced(node), self._connecting[key]:
                if not (broker := self.cluster.broker_metadata(node)):
                    raise KafkaConnectionError(f"broker {node} has left the cluster")
                if not self._is_open(key):
                    closed = self._on_connection_closed
                    self._conns[key] = await self._dial(broker.host, broker.port, on_close=closed)
        return self._conns[key]

    def _is_open(self, key: tuple[int, int]) -> bool:
        return key in self._conns and self._conns[key].connected()

    @contextlib.asynccontextmanager
    async def _unless_fenced(self, node: int) -> AsyncIterator[None]:
        """While a broker is slow, refreshes the metadata, and gives up once it is not listed."""

        timer: asyncio.TimerHandle

        def check() -> None:
            nonlocal timer
            if self.cluster.broker_metadata(node):
                self.force_metadata_update()
                timer = self._loop.call_later(_SUSPECT_AFTER_S / 2, check)
            else:
                patience.reschedule(0)

        timer = self._loop.call_later(_SUSPECT_AFTER_S, check)
        try:
            async with asyncio.timeout(None) as patience:
                yield
        except TimeoutError:
            if not patience.expired():
                raise
            for connection in [each for (to, _), each in self._conns.items() if to == node]:
                connection.close()
            raise KafkaConnectionError(f"broker {node} has left the cluster") from None
        finally:
            timer.cancel()

    async def _ask_host(self, host: str, port: int) -> Any:
        try:
            connection = await self._dial(host, port)
            with contextlib.closing(connection):
                return _unless_empty(await connection.send(MetadataRequest([])))
        except KafkaConnectionError, ConnectionResetError:
            need = (
                "accept our token"
                if self._sasl_oauth_token_provider
                else "need a client certificate"
            )
            raise ConnectionError(
                f"it closed the connection. Is ADPICK_KAFKA_SECURITY={self._security_protocol} "
                f"right, and does it {need}?"
            ) from None

    async def _dial(self, host: str, port: int, **options: Any) -> AIOKafkaConnection:
        options |= {name: getattr(self, f"_{name}") for name in _CONNECTION_OPTIONS}
        return await create_conn(host, port, max_idle_ms=self._connections_max_idle_ms, **options)


def _unless_empty(metadata: Any) -> Any:
    """A broker that has refused a token answers so, which must not pass for a lack of topics."""
    if not metadata.brokers:
        raise KafkaConnectionError("the broker listed no broker")
    return metadata


def harden(client: AIOKafkaClient) -> None:
    """Call it before the start. aiokafka builds its client itself, and takes no other class."""
    client.__class__ = FailoverClient
    client._connecting, client._responsive = defaultdict(asyncio.Lock), None
