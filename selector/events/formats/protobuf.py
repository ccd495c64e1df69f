"""Protobuf. Only the wanted fields are converted: `MessageToDict` would take most of the time."""

import base64
import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any

from confluent_kafka.schema_registry.protobuf import protobuf_to_decimal
from google.protobuf import descriptor_pool, json_format, message_factory
from google.protobuf.descriptor_pb2 import FileDescriptorProto

from selector.events.formats import Parser
from selector.events.paths import Projection

type _Convert = Callable[[Any], Any]

_WELL_KNOWN: dict[str, _Convert] = {
    "google/protobuf/timestamp.proto": lambda time: time.seconds + time.nanos / 1e9,
    "google/protobuf/wrappers.proto": operator.attrgetter("value"),
    "google/protobuf/struct.proto": json_format.MessageToDict,
    "confluent/type/decimal.proto": lambda decimal: float(protobuf_to_decimal(decimal)),
}
_MOST_TYPES = 1024  # Message types of one schema whose parsers are kept.


def protobuf_parser(schemas: Mapping[str, str], wanted: Projection) -> Parser:
    """`schemas` are file descriptors in base64, by name. The last is the record's."""
    pool = descriptor_pool.DescriptorPool()
    for name, text in schemas.items():
        file = FileDescriptorProto.FromString(base64.b64decode(text, validate=True))
        file.name = name
        _add(pool, file)

    @functools.lru_cache(_MOST_TYPES)
    def parser_of(indexes: bytes) -> Parser:
        """The indexes are a zigzag count, and then positions among ever more nested types."""
        first, *rest = [each // 2 for each in _varints(indexes)][1:] or [0]
        kind = pool.FindFileByName(file.name).message_types_by_name[file.message_type[first].name]
        for index in rest:
            kind = kind.nested_types[index]
        decode, convert = message_factory.GetMessageClass(kind).FromString, _message(kind, wanted)
        return lambda payload: convert(decode(payload))

    def parse(payload: bytes) -> Any:
        end = 1
        for _ in range(payload[0] // 2):
            while payload[end] & 0x80:
                end += 1
            end += 1
        return parser_of(payload[:end])(payload[end:])

    return parse


def _varints(data: bytes) -> list[int]:
    numbers, number, shift = [], 0, 0
    for byte in data:
        number, shift = number | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            numbers.append(number)
            number = shift = 0
    return numbers


def _add(pool: Any, file: FileDescriptorProto) -> None:
    """A registry leaves out Google's and Confluent's own files. Its client has loaded them."""
    for name in file.dependency:
        try:
            pool.FindFileByName(name)
        except KeyError:
            known = descriptor_pool.Default().FindFileByName(name)
            _add(pool, FileDescriptorProto.FromString(known.serialized_pb))
    pool.Add(file)


def _message(kind: Any, wanted: Projection) -> _Convert:
    if well_known := _WELL_KNOWN.get(kind.file.name):
        return well_known

    @functools.cache  # On first use, as a type may contain itself.
    def fields() -> list[tuple[str, bool, _Convert | None]]:
        return [
            (each.name, each.has_presence, _field(each, wanted and wanted[each.name]))
            for each in kind.fields
            if wanted is None or each.name in wanted
        ]

    def convert(message: Any) -> dict[str, Any]:
        """A field that cannot be unset has its default, but for empty text, which is absent."""
        record = {}
        for name, optional, convert_field in fields():
            if not optional or message.HasField(name):
                value = getattr(message, name)
                if convert_field:
                    record[name] = convert_field(value)
                elif value != "":
                    record[name] = value
        return record

    return convert


def _field(field: Any, wanted: Projection) -> _Convert | None:
    if field.message_type and field.message_type.GetOptions().map_entry:
        convert = _item(field.message_type.fields_by_name["value"], None) or (lambda value: value)
        return lambda entries: {str(key): convert(value) for key, value in entries.items()}
    item = _item(field, wanted)
    if not field.is_repeated:
        return item
    return list if item is None else lambda items: list(map(item, items[:]))


def _item(field: Any, wanted: Projection) -> _Convert | None:
    if field.message_type:
        return _message(field.message_type, wanted)
    if field.enum_type:
        names = {value.number: value.name for value in reversed(field.enum_type.values)}
        return lambda number: names.get(number, number)
    if field.type == field.TYPE_BYTES:
        return lambda data: base64.b64encode(data).decode() or None
    return None
