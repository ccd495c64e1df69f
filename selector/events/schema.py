"""Impressions, clicks and outcomes as they are published, and why one may be rejected."""

from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from selector.errors import AdpickError
from selector.limits import (
    MAX_EVENT_BYTES,
    MAX_ID_LENGTH,
    MAX_NAME_LENGTH,
    MAX_OUTCOMES,
    MAX_VALUE,
)

EventKind = Literal["impression", "click", "outcome"]

_Id = Annotated[str, Meta(min_length=1, max_length=MAX_ID_LENGTH)] | int
_Name = Annotated[str, Meta(min_length=1, max_length=MAX_NAME_LENGTH)] | int
_Label = Annotated[str, Meta(max_length=MAX_ID_LENGTH)] | int | None  # Empty means absent.
_Probability = Annotated[float, Meta(ge=0, le=1)]
_Value = Annotated[float, Meta(ge=-MAX_VALUE, le=MAX_VALUE)]
_Time = Annotated[
    float | str | None,
    Meta(description="Epoch seconds, milliseconds, microseconds or nanoseconds, or RFC 3339."),
]

# A number's size gives its unit. Each unit is read from 1973 up to the year 5138.
_MILLISECONDS_FROM, _MICROSECONDS_FROM, _NANOSECONDS_FROM = 1e11, 1e14, 1e17
_FARTHEST_MS = 10**14 - 1  # Times are clamped to it, so that they still read as milliseconds.


class BadEvent(AdpickError):
    """`code` is the reason on the event's dead letter."""

    code = "invalid_event"


class Impression(Struct, gc=False, omit_defaults=True):
    """A decision was shown."""

    decision_id: _Id
    experiment: _Name
    arm: _Name
    ts: _Time = None
    unit: _Label = None
    probability: _Probability | None = None
    context: dict[str, Any] | None = None
    restricted: bool | None = None
    stratum: _Label = None  # Arms are compared only within one.
    bid: _Value | None = None  # The value of its click, unless the click gives one.
    outcomes: Annotated[dict[str, _Value], Meta(max_length=MAX_OUTCOMES)] | None = None
    # These are also in the trace of our own decision ids: see `selector.policy.traces`.
    importance: Annotated[float, Meta(gt=0)] | None = None
    rival: _Name | None = None
    rival_weight: _Probability | None = None


class Click(Struct, gc=False, omit_defaults=True):
    """A decision was clicked."""

    decision_id: _Id
    ts: _Time = None
    value: _Value | None = None


class OutcomeEvent(Struct, gc=False, omit_defaults=True):
    """A decision led to a named outcome. Events with different `event_id`s add up."""

    decision_id: _Id
    outcome: _Name
    event_id: _Label = None
    value: _Value | None = None  # 1 if absent. A refund is negative.
    ts: _Time = None


type Event = Impression | Click | OutcomeEvent

EVENT_TYPES: dict[EventKind, type[Event]] = {
    "impression": Impression,
    "click": Click,
    "outcome": OutcomeEvent,
}


def _decoder[E: Event](kind: type[E]) -> Callable[[bytes], E]:
    parse = msgspec.json.Decoder(kind).decode

    def decode(record: bytes) -> E:
        if len(record) > MAX_EVENT_BYTES:  # A call costs a tenth of the parsing.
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
decode_outcome = _decoder(OutcomeEvent)


def convert[E: Event](fields: object, kind: type[E]) -> E:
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
    if ts < _MICROSECONDS_FROM:
        ms = ts if ts >= _MILLISECONDS_FROM else ts * 1000
    else:
        ms = ts / (1e6 if ts >= _NANOSECONDS_FROM else 1e3)
    return round(ms) if -_FARTHEST_MS < ms < _FARTHEST_MS else _FARTHEST_MS * (1 if ms > 0 else -1)


def _with_numeric_time[E: Event](event: E) -> E:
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
        message = f"ts {text[:40]!r} is neither an epoch time nor RFC 3339 with a zone"
        raise BadEvent(message, "invalid_ts")
    return min(round(time.timestamp() * 1000), _FARTHEST_MS)
