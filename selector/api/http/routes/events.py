"""Events from callers that have no Kafka client."""

import asyncio
import time

import msgspec
from litestar import post
from litestar.di import NamedDependency as Inject

from selector.api.access import Caller
from selector.api.http.bodies import decode
from selector.api.http.routes.dependencies import AnyRequest, json_body
from selector.api.messages import Accepted, Events
from selector.api.select_service import check_batch
from selector.events.mapping import PLAIN_READERS
from selector.events.schema import BadEvent, EventKind, Impression, check_size
from selector.kafka.publisher import Publisher

_CHUNK_SIZE = 256  # Events validated before other requests run: under a millisecond's work.


class _RawEvents(msgspec.Struct, forbid_unknown_fields=True):
    impressions: list[msgspec.Raw] | None = None
    clicks: list[msgspec.Raw] | None = None
    outcomes: list[msgspec.Raw] | None = None


_EVENTS = msgspec.json.Decoder(_RawEvents)


@post("/v1/events", status_code=202, role="client", request_type=Events)
async def events(
    publisher: Inject[Publisher], caller: Inject[Caller], request: AnyRequest
) -> Accepted:
    """Publish events. One bad event refuses them all; after a 503, send them all again."""
    body = decode(_EVENTS, await json_body(request))
    impressions, clicks, outcomes = body.impressions or [], body.clicks or [], body.outcomes or []
    check_batch(impressions, clicks, outcomes)
    now = time.time()
    await publisher.events(
        await _records("impression", impressions, now, caller),
        await _records("click", clicks, now, caller),
        await _records("outcome", outcomes, now, caller),
    )
    return Accepted(len(impressions), len(clicks), len(outcomes))


async def _records(
    kind: EventKind, texts: list[msgspec.Raw], now: float, caller: Caller
) -> list[bytes]:
    read, records, scoped = PLAIN_READERS[kind], [], caller.scoped
    for position, text in enumerate(texts):
        if position % _CHUNK_SIZE == _CHUNK_SIZE - 1:
            await asyncio.sleep(0)
        try:
            event = read(bytes(text))
            if scoped and isinstance(event, Impression):
                caller.require(str(event.experiment))
            event.ts = now if event.ts is None else event.ts
            records.append(msgspec.json.encode(event))
            check_size(records[-1])
        except BadEvent as error:
            message = f"{kind}s[{position}]: {error}. No event was published."
            raise BadEvent(message, error.code) from None
    return records


handlers = [events]
