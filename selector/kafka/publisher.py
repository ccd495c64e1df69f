"""A producer that connects when first needed, and again after a failure."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterable, Sequence
from typing import Self

import msgspec
from aiokafka import AIOKafkaProducer
from aiokafka.errors import UnknownError

from selector.errors import Unavailable
from selector.kafka.admin import open_cluster
from selector.kafka.clients import (
    REQUEST_TIMEOUT_S,
    Message,
    kafka_errors,
    new_producer,
    send_all,
    send_events,
    started,
)
from selector.kafka.messages import Alert, DeadLetter
from selector.kafka.topics import Topics
from selector.settings import Settings


class Publisher:
    """Every method returns once Kafka has acknowledged everything, or raises `Unavailable`."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._topics = Topics(settings)
        self._producer: AIOKafkaProducer | None = None
        self._exits = contextlib.AsyncExitStack()
        self._connecting = asyncio.Lock()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._disconnect(self._producer)

    async def events(
        self, impressions: Sequence[bytes], clicks: Sequence[bytes], outcomes: Sequence[bytes] = ()
    ) -> None:
        kinds = zip(self._topics.own.values(), (impressions, clicks, outcomes), strict=True)
        sends = {topic: values for topic, values in kinds if values}
        async with self._connected() as producer:
            try:
                await asyncio.gather(*(send_events(producer, *each) for each in sends.items()))
            except UnknownError:  # aiokafka has no name for the broker's INVALID_RECORD.
                await self._refuse_compacted(list(sends))
                raise

    async def _refuse_compacted(self, topics: list[str]) -> None:
        async with open_cluster(self._settings) as cluster:
            configs = await cluster.configs(topics) or {}
        for topic, config in configs.items():
            if "compact" in config.get("cleanup.policy", ""):
                raise Unavailable(
                    f"the topic {topic} is compacted, so Kafka refuses events, which have no key. "
                    "Set its cleanup.policy to delete"
                )

    async def alerts(self, alerts: Iterable[Alert]) -> None:
        topic = self._topics.alerts
        await self.send(
            [Message(topic, msgspec.json.encode(a), (a.experiment or "").encode()) for a in alerts]
        )

    async def dead_letters(self, letters: Iterable[DeadLetter]) -> None:
        topic = self._topics.dead_letters
        await self.send([Message(topic, msgspec.json.encode(letter)) for letter in letters])

    async def send(self, messages: Sequence[Message]) -> None:
        if messages:
            async with self._connected() as producer:
                await send_all(producer, messages)

    @contextlib.asynccontextmanager
    async def _connected(self) -> AsyncIterator[AIOKafkaProducer]:
        producer = None
        try:
            async with kafka_errors(self._settings, REQUEST_TIMEOUT_S):
                producer = await self._connect()
                yield producer
        except Unavailable:
            await self._disconnect(producer)
            raise

    async def _connect(self) -> AIOKafkaProducer:
        async with self._connecting:
            if self._producer is None:
                # Sending to a missing topic would have the broker create it with its own defaults.
                async with open_cluster(self._settings) as cluster:
                    await cluster.create(self._topics.plan(self._settings.shards))
                producer = started(new_producer(self._settings))
                self._producer = await self._exits.enter_async_context(producer)
            return self._producer

    async def _disconnect(self, producer: AIOKafkaProducer | None) -> None:
        if producer is not None and producer is self._producer:
            self._producer = None
            await self._exits.pop_all().aclose()
