"""Why Kafka cannot be reached. aiokafka says "unable to bootstrap" whatever the cause."""

import contextlib
from collections.abc import AsyncIterator

from aiokafka.conn import collect_hosts, create_conn
from aiokafka.errors import KafkaConnectionError
from aiokafka.protocol.metadata import MetadataRequest

from selector.kafka.clients import KAFKA_FAULTS, client_options
from selector.settings import Settings

_TIMEOUT_MS = 3000  # Short, because the caller has already waited for one failure.


@contextlib.asynccontextmanager
async def diagnosing(settings: Settings) -> AsyncIterator[None]:
    """Replaces that error with the real one: a wrong password, an unknown CA, a closed port."""
    try:
        yield
    except KafkaConnectionError:
        await _dial(settings)
        raise


async def _dial(settings: Settings) -> None:
    options = client_options(settings) | {"request_timeout_ms": _TIMEOUT_MS}
    host, port, _ = collect_hosts(options.pop("bootstrap_servers"), randomize=False)[0]
    try:
        connection = await create_conn(host, port, **options)
        try:
            await connection.send(MetadataRequest([]))
        finally:
            connection.close()
    except KAFKA_FAULTS as error:
        if isinstance(error, KafkaConnectionError | ConnectionResetError):
            raise ConnectionError(
                f"it closed the connection. Is ADPICK_KAFKA_SECURITY={settings.kafka_security} "
                "right, and does it need a client certificate?"
            ) from None
        raise
