"""Impressions and clicks as they are published, and why one may be rejected."""

from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from selector.errors import AdpickError
from selector.limits import MAX_EVENT_BYTES, MAX_ID_LENGTH, MAX_NAME_LENGTH, MAX_VALUE

EventKind = Literal["impression", "click"]

_Id = Annotated[str, Meta(min_length=1, max_length=MAX_ID_LENGTH)] | int
_Name = Annotated[str, Meta(min_length=1, max_length=MAX_NAME_LENGTH)] | int
_Time = Annotated[float | str | None, Meta(description="Epoch seconds, milliseconds or RFC 3339.")]

_MILLISECONDS_FROM = 1e11  # As seconds this is the year 5138, and as milliseconds 1973.
_FARTHEST_MS = 2**60  # Times are clamped to it, so that adding a window cannot overflow 64 bits.


class BadEvent(AdpickError):
    """`code` is the reason on the event's dead letter."""

    code = "invalid_event"


class Impression(Struct, gc=False, omit_defaults=True):
    """A decision was shown."""

    decision_id: _Id
    experiment: _Name
    arm: _Name
    ts: _Time = None
    unit: Annotated[str, Meta(max_length=MAX_ID_LENGTH)] | int | None = None
    probability: Annotated[float, Meta(ge=0, le=1)] | None = None
    context: dict[str, Any] | None = None
    restricted: bool | None = None


class Click(Struct, gc=False, omit_defaults=True):
    """A decision was clicked."""

    decision_id: _Id
    ts: _Time = None
    value: Annotated[float, Meta(ge=-MAX_VALUE, le=MAX_VALUE)] | None = None


def _decoder[Event: (Impression, Click)](kind: type[Event]) -> Callable[[bytes], Event]:
    parse = msgspec.json.Decoder(kind).decode

    def decode(record: bytes) -> Event:
        check_size(record)
        try:
            event = parse(record)
        except msgspec.ValidationError as error:
            raise BadEvent(str(error)) from None
        except (ValueError, RecursionError) as error:
            raise BadEvent(str(error), "invalid_json") from None
        return _with_numeric_time(event) if type(event.ts) is str else event

    return decode


decode_impression = _decoder(Impression)
decode_click = _decoder(Click)


def convert[Event: (Impression, Click)](fields: object, kind: type[Event]) -> Event:
    """An event from JSON that is already parsed."""
    try:
        return _with_numeric_time(msgspec.convert(fields, kind))
    except msgspec.ValidationError as error:
        raise BadEvent(str(error)) from None


def check_size(record: bytes) -> None:
    if len(record) > MAX_EVENT_BYTES:
        raise BadEvent(f"an event is at most {MAX_EVENT_BYTES:,} bytes", "too_large")


def epoch_ms(ts: float | str) -> int:
    """Any accepted spelling of a time, in milliseconds."""
    if isinstance(ts, str):
        return _parse_time(ts)
    ms = ts if ts >= _MILLISECONDS_FROM else ts * 1000
    return round(ms) if -_FARTHEST_MS < ms < _FARTHEST_MS else _FARTHEST_MS * (1 if ms > 0 else -1)


def _with_numeric_time[Event: (Impression, Click)](event: Event) -> Event:
    if isinstance(event.ts, str):
        ms = _parse_time(event.ts)
        event.ts = ms if ms >= _MILLISECONDS_FROM else ms / 1000
    return event


def _parse_time(text: str) -> int:
    if text.isascii() and text.replace(".", "", 1).isdigit():
        return epoch_ms(float(text))
    try:
        time = datetime.fromisoformat(text.upper())
    except ValueError:
        time = None
    if time is None or time.tzinfo is None:
        message = f"ts {text[:40]!r} is not epoch seconds, milliseconds or RFC 3339 with a zone"
        raise BadEvent(message, "invalid_ts")
    return round(time.timestamp() * 1000)
