"""Kafka clients with the settings that exactly-once counting needs, and what to do on failure."""

import asyncio
import contextlib
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import structlog
import tenacity
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.conn import collect_hosts

from selector.errors import AdpickError, Unavailable
from selector.kafka.failover import KAFKA_FAULTS as KAFKA_FAULTS
from selector.kafka.failover import harden
from selector.kafka.tokens import token_provider
from selector.kafka.topics import MAX_REPORT_BYTES
from selector.settings import Settings

REQUEST_TIMEOUT_S = 10  # A quarter of aiokafka's default, so that an outage is reported soon.
MAX_POLL_RECORDS = 60_000  # Bounds the memory and time that one round of reading takes.
_MIN_BATCH_RECORDS = 200  # Fewer share the producer's own batches with concurrent sends.
_BATCH_BYTES = 128 * 1024  # Eight times aiokafka's default, for fewer requests in bulk sends.

log = structlog.get_logger()
# Told of each fault that `retry_forever` meets in this task, however deep the call.
fault_listener = ContextVar[Callable[[BaseException], None] | None]("fault_listener", default=None)


class Message(NamedTuple):
    topic: str
    value: bytes
    key: bytes | None = None
    partition: int | None = None


def client_options(settings: Settings) -> dict[str, Any]:
    """aiokafka's options for the address and the login."""
    try:
        collect_hosts(settings.kafka)
    except ValueError:
        raise AdpickError(f"ADPICK_KAFKA is {settings.kafka!r}, not host:port,host:port") from None
    context, tokens, password = (
        ssl_context(settings),
        token_provider(settings),
        settings.kafka_password,
    )
    sasl = settings.kafka_security.startswith("SASL")
    if sasl and not (tokens or (settings.kafka_username and password)):
        raise AdpickError("SASL needs ADPICK_KAFKA_USERNAME and ADPICK_KAFKA_PASSWORD")
    if not sasl and settings.kafka_sasl_mechanism in ("OAUTHBEARER", "AWS_MSK_IAM"):
        raise AdpickError(f"{settings.kafka_sasl_mechanism} needs ADPICK_KAFKA_SECURITY=SASL_SSL")
    return {
        "bootstrap_servers": settings.kafka,
        "client_id": settings.prefix,
        "request_timeout_ms": REQUEST_TIMEOUT_S * 1000,
        "security_protocol": settings.kafka_security,
        "ssl_context": context,
        "sasl_mechanism": "OAUTHBEARER" if tokens else settings.kafka_sasl_mechanism,
        "sasl_plain_username": settings.kafka_username,
        "sasl_plain_password": password and password.get_secret_value(),
        "sasl_oauth_token_provider": tokens,
    }


def librdkafka_options(settings: Settings) -> dict[str, Any]:
    """The same for confluent-kafka."""
    ours = client_options(settings)
    tokens = ours["sasl_oauth_token_provider"]
    options = {
        "bootstrap.servers": settings.kafka,
        "security.protocol": settings.kafka_security,
        "ssl.ca.location": settings.kafka_ca_file,
        "ssl.certificate.location": settings.kafka_cert_file,
        "ssl.key.location": settings.kafka_key_file,
        "sasl.mechanism": ours["sasl_mechanism"],
        "sasl.username": ours["sasl_plain_username"],
        "sasl.password": ours["sasl_plain_password"],
    }
    login: dict[str, Any] = {name: str(value) for name, value in options.items() if value}
    if tokens:
        login["oauth_cb"] = lambda _: (*tokens.current(), settings.prefix, tokens.extensions())
    return login


def ssl_context(settings: Settings) -> ssl.SSLContext | None:
    if not settings.kafka_security.endswith("SSL"):
        return None
    try:
        context = ssl.create_default_context(cafile=settings.kafka_ca_file)
        # Python's strict mode refuses a CA from plain `openssl req -x509`, which Kafka accepts.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if settings.kafka_cert_file:
            context.load_cert_chain(settings.kafka_cert_file, settings.kafka_key_file)
    except OSError as error:
        raise AdpickError(f"cannot load Kafka's CA, certificate or key file: {error}") from None
    return context


def new_consumer(settings: Settings, **options: Any) -> AIOKafkaConsumer:
    """Reads committed records only, and never moves or commits an offset by itself."""
    safe = {
        "auto_offset_reset": "none",
        "enable_auto_commit": False,
        "isolation_level": "read_committed",
    }
    consumer = AIOKafkaConsumer(**client_options(settings) | safe | options)
    harden(consumer._client)
    return consumer


def new_producer(settings: Settings) -> AIOKafkaProducer:
    # Every reader drops repeats, so we do without idempotence, whose failures are permanent.
    producer = AIOKafkaProducer(
        **client_options(settings),
        acks="all",
        max_batch_size=_BATCH_BYTES,
        max_request_size=MAX_REPORT_BYTES,
    )
    harden(producer.client)
    return producer


@contextlib.asynccontextmanager
async def started[T](client: T, timeout_s: float = 2 * REQUEST_TIMEOUT_S) -> AsyncIterator[T]:
    """Like `async with client`, but it cleans up a failed start, and never hangs."""
    any_client: Any = client
    try:
        async with asyncio.timeout(timeout_s):
            await any_client.start()
        yield client
    finally:
        closing = asyncio.ensure_future((getattr(client, "stop", None) or any_client.close)())
        # A client that cannot reach its broker goes on closing in the background.
        closing.add_done_callback(lambda task: task.cancelled() or task.exception())
        await asyncio.wait([closing], timeout=2)


async def send_all(producer: AIOKafkaProducer, messages: Iterable[Message]) -> None:
    """Returns once the brokers have acknowledged every message."""
    acks = [await producer.send(*message) for message in messages]
    await asyncio.gather(*acks)


async def send_events(producer: AIOKafkaProducer, topic: str, values: Sequence[bytes]) -> None:
    """Like `send_all` for keyless records. Many of them go far quicker in batches built here."""
    if len(values) < _MIN_BATCH_RECORDS:
        return await send_all(producer, [Message(topic, value) for value in values])
    batches = [producer.create_batch()]
    for value in values:
        while batches[-1].append(timestamp=None, key=None, value=value) is None:
            batches.append(producer.create_batch())
    acks = [await producer.send_batch(batch, topic, partition=None) for batch in batches]
    await asyncio.gather(*acks)


def describe_fault(settings: Settings, error: BaseException) -> str:
    return (
        f"Kafka at {settings.kafka} is not available: {str(error) or 'it did not answer in time'}"
    )


@contextlib.asynccontextmanager
async def kafka_errors(settings: Settings, timeout_s: float | None) -> AsyncIterator[None]:
    """Turns Kafka's failures and timeouts into the error that users see."""
    try:
        async with asyncio.timeout(timeout_s):
            yield
    except KAFKA_FAULTS as error:
        raise Unavailable(describe_fault(settings, error)) from None


async def retry_forever[T](
    name: str, attempt: Callable[[], Awaitable[T]], *faults: type[Exception]
) -> T:
    """Retries on `Unavailable` and on `faults`, with exponential backoff. Logs once a minute."""

    def report(state: tenacity.RetryCallState) -> None:
        fault = state.outcome and state.outcome.exception()
        if fault and (listener := fault_listener.get()):
            listener(fault)
        if state.attempt_number % 60 == 1:
            log.warning("retrying", task=name, cause=repr(fault))

    retrying = tenacity.AsyncRetrying(
        retry=tenacity.retry_if_exception_type((Unavailable, *faults)),
        wait=tenacity.wait_exponential(0.05, max=1),
        before_sleep=report,
    )

    async def awaited() -> T:  # tenacity awaits only coroutine functions, which a lambda is not.
        return await attempt()

    return await retrying(awaited)
