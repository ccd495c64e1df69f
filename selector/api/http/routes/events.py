"""Events from callers that have no Kafka client."""

import asyncio
import time
from collections.abc import Callable

import msgspec
from litestar import post
from litestar.di import NamedDependency as Inject

from selector.api.http.bodies import decode
from selector.api.http.routes.dependencies import AnyRequest, json_body
from selector.api.messages import Accepted, Events
from selector.api.select_service import check_batch
from selector.events.schema import (
    BadEvent,
    Click,
    Impression,
    check_size,
    decode_click,
    decode_impression,
)
from selector.kafka.publisher import Publisher

_CHUNK_SIZE = 256  # Events validated before other requests run: under a millisecond's work.


class _RawEvents(msgspec.Struct, forbid_unknown_fields=True):
    impressions: list[msgspec.Raw] | None = None
    clicks: list[msgspec.Raw] | None = None


_EVENTS = msgspec.json.Decoder(_RawEvents)


@post("/v1/events", status_code=202, role="client", request_type=Events)
async def events(publisher: Inject[Publisher], request: AnyRequest) -> Accepted:
    """Publish events. One bad event refuses them all; after a 503, send them all again."""
    body = decode(_EVENTS, await json_body(request))
    impressions, clicks = body.impressions or [], body.clicks or []
    check_batch(impressions, clicks)
    now = time.time()
    await publisher.events(
        await _records("impressions", impressions, decode_impression, now),
        await _records("clicks", clicks, decode_click, now),
    )
    return Accepted(len(impressions), len(clicks))


async def _records(
    field: str, texts: list[msgspec.Raw], read: Callable[[bytes], Impression | Click], now: float
) -> list[bytes]:
    records = []
    for position, text in enumerate(texts):
        if position % _CHUNK_SIZE == _CHUNK_SIZE - 1:
            await asyncio.sleep(0)
        try:
            event = read(bytes(text))
            event.ts = now if event.ts is None else event.ts
            records.append(msgspec.json.encode(event))
            check_size(records[-1])
        except BadEvent as error:
            message = f"{field}[{position}]: {error}. No event was published."
            raise BadEvent(message, error.code) from None
    return records


handlers = [events]
