"""Checks what a caller passes. Values may come straight from a model or a database."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from selector.errors import AdpickError
from selector.events.schema import BadEvent, Event
from selector.policy.messages import SelectRequest, to_request
from selector.policy.ranking import Candidate

Id = str | int
Candidates = Sequence[Candidate | Mapping[str, Any]]


def build_request(
    experiment: Id,
    arms: Iterable[Id] | None,
    unit: Id | None,
    context: Mapping[str, Any] | None,
    candidates: Candidates | None,
    slots: int | None,
) -> SelectRequest:
    fields = {
        "experiment": experiment,
        "arms": arms,
        "unit": unit,
        "context": context and _plain(context),
        "candidates": candidates,
        "slots": slots,
    }
    try:
        return to_request(fields)
    except AdpickError:
        # Unwrapping numpy's scores doubles the cost of candidates, so it is not done up front.
        return to_request(_plain(fields))


def encode_event[E: Event](event: E, decode: Callable[[bytes], E]) -> bytes:
    """Validated as the server will validate it, since one bad event fails a whole batch."""
    value = getattr(event, "value", None)
    if isinstance(value, float | np.floating) and not math.isfinite(value):
        raise BadEvent(f"`value` is {value}")  # JSON would have null, which means no value.
    try:
        record = _encode(event)
    except (TypeError, ValueError, RecursionError) as error:
        raise BadEvent(f"the event is not JSON: {error}") from None
    decode(record)
    return record


def _plain(value: object) -> Any:
    """A copy in JSON's own types."""
    try:
        return msgspec.json.decode(_encode(value))
    except (TypeError, ValueError, RecursionError) as error:
        raise AdpickError(f"not a JSON value: {error}") from None


def _unwrap(value: object) -> Any:
    match value:
        case np.generic() | np.ndarray():
            return value.tolist()
        case str():
            return str.__str__(value)
        case Mapping():
            return dict(value)
    raise TypeError(type(value).__name__)


_encode = msgspec.json.Encoder(enc_hook=_unwrap, decimal_format="number").encode
