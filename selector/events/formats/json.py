"""JSON as producers write it: NaN or broken text in a field that nobody reads loses no event."""

import enum
import json
import math
from typing import Any, TypedDict

import msgspec

from selector.events.formats import Parser
from selector.events.paths import Projection
from selector.events.schema import BadEvent

FRAMED = b"\0"  # Confluent's magic byte, which no JSON begins with.


class NotANumber(enum.Enum):
    """Stands for NaN or an infinity. An event's field refuses it by this name."""

    VALUE = None


class InvalidUnicode(enum.Enum):
    """Stands for text with a lone surrogate, or with bytes that are not UTF-8."""

    VALUE = "\N{REPLACEMENT CHARACTER}"


def json_parser(wanted: Projection) -> Parser:
    """What is not wanted is skipped, and no object is built for it."""
    decode = msgspec.json.Decoder(_type_of(wanted)).decode

    def parse(record: bytes) -> Any:
        try:
            return decode(record)
        except ValueError, RecursionError:
            return parse_leniently(record)

    return parse


def parse_leniently(record: bytes) -> Any:
    if record.startswith(FRAMED):
        message = "it has Schema Registry framing. Set ADPICK_SCHEMA_REGISTRY to the registry's URL"
        raise BadEvent(message, "no_schema_registry")
    try:
        return _marked(json.loads(record.decode(errors="surrogateescape"), strict=False))
    except (ValueError, RecursionError) as error:
        raise BadEvent(f"it is not JSON: {error}", "invalid_json") from None


def _type_of(wanted: Projection) -> Any:
    if wanted is None:
        return Any
    fields = {name: _type_of(part) for name, part in wanted.items()}
    whole: Any = TypedDict("Wanted", fields, total=False)  # type: ignore[misc]
    return whole | list[whole] | str | int | float | bool | None


def _marked(value: Any) -> Any:
    match value:
        case dict():
            return {key: _marked(each) for key, each in value.items() if _is_unicode(key)}
        case list():
            return [_marked(each) for each in value]
        case str() if not _is_unicode(value):
            return InvalidUnicode.VALUE
        case float() if not math.isfinite(value):
            return NotANumber.VALUE
    return value


def _is_unicode(text: str) -> bool:
    return text.encode(errors="ignore").decode() == text
