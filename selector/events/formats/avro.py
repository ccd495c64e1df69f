"""Avro, read with the schema that it was written with."""

import io
import json
from collections.abc import Sequence
from typing import Any

import fastavro
import msgspec

from selector.events.formats import Parser


def avro_parser(schemas: Sequence[str]) -> Parser:
    """The last schema is the record's, and those before it are the ones that it refers to."""
    named: dict[str, Any] = {}
    for text in schemas:
        schema = fastavro.parse_schema(json.loads(text, object_hook=_without_logical_type), named)

    def parse(payload: bytes) -> Any:
        return fastavro.schemaless_reader(io.BytesIO(payload), schema)

    if any('"bytes"' in text or '"fixed"' in text for text in schemas):
        return lambda payload: msgspec.to_builtins(parse(payload))  # Bytes become base64.
    return parse


def _without_logical_type(schema: dict[str, Any]) -> dict[str, Any]:
    """A timestamp stays a number, and a UUID text. Only a decimal is unreadable without it."""
    if schema.get("logicalType") != "decimal":
        schema.pop("logicalType", None)
    return schema
