"""Reads events from records of any layout, through a field mapping and a filter."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgspec

from selector.events.compiler import compile_filter, compile_mapping
from selector.events.formats import Parser
from selector.events.formats.json import parse_leniently
from selector.events.paths import Path, child, split
from selector.events.schema import (
    EVENT_TYPES,
    BadEvent,
    Event,
    EventKind,
    Impression,
    check_size,
    convert,
    decode_click,
    decode_impression,
    decode_outcome,
)
from selector.events.syntax import Terms, parse_filter, parse_mapping, paths_of, spelled
from selector.limits import MAX_EVENT_BYTES, MAX_SLOTS

type Reading = Event | list[Event | RejectedEvent | None] | None
"""None is other traffic. A list has an entry for each impression that the record lists."""

Reader = Callable[[bytes], Reading]
"""Raises `RejectedEvent` for a record that it cannot read."""

KINDS: dict[type, EventKind] = {type_: kind for kind, type_ in EVENT_TYPES.items()}

_NOWHERE = ("none",)  # The path by which a mapping says that there is no such field.
_NUMBERS = ("probability", "value", "bid", "importance", "rival_weight")
# Somebody else's record may have these names for other things. Unless mapped, they must fit.
_IF_THEY_FIT = {
    each.name: each.type
    for each in msgspec.structs.fields(Impression)
    if each.name in ("stratum", "bid", "outcomes", "importance", "rival", "rival_weight")
}


class RejectedEvent(BadEvent):
    """A bad event, with what its dead letter needs."""

    def __init__(self, cause: BadEvent, kind: EventKind, decision_id: object = None) -> None:
        super().__init__(str(cause), cause.code)
        self.kind = kind
        readable = isinstance(decision_id, str | int) and not isinstance(decision_id, bool)
        self.decision_id = str(decision_id) if readable else None


class EventMapping:
    """How one kind of event is written on a topic. A field that it leaves out keeps its name."""

    def __init__(self, kind: EventKind, mapping: str | None, conditions: str | None) -> None:
        self.kind, self._type, setting = kind, EVENT_TYPES[kind], f"ADPICK_{kind.upper()}S"
        names = self._type.__struct_fields__
        self._mapped = parse_mapping(mapping or "", f"{setting}_MAP", names)
        self.conditions = parse_filter(conditions or "", f"{setting}_FILTER")
        self._terms: dict[str, Terms] = {name: [(name,)] for name in names}
        self._terms |= self._mapped
        self._mapped_fields = compile_mapping(self._mapped)
        self._unmapped = set(names) - {name.partition(".")[0] for name in self._mapped}
        self._unclaimed = _IF_THEY_FIT.keys() & self._unmapped if mapping or conditions else set()
        # The lists that an impression's id passes through are lists of impressions.
        self._id_paths = paths_of(self._terms["decision_id"]) if kind == "impression" else []
        roots = {path[0] for path in self._id_paths}
        self._item_passes = compile_filter([c for c in self.conditions if c.path[0] in roots])
        self._passes = compile_filter([c for c in self.conditions if c.path[0] not in roots])

    def paths(self) -> list[Path]:
        """All that it looks at in a record."""
        fields = [path for terms in self._terms.values() for path in paths_of(terms)]
        return fields + [each.path for each in self.conditions]

    def absent(self, record: Any) -> set[str]:
        """The mapped fields that the record lacks, as the mapping writes them."""
        found = [self._fields(item) for item in self._items(record)]
        return {
            f"{name}={spelled(terms)}"
            for name, terms in self._mapped.items()
            if terms != [_NOWHERE]
            and all(functools.reduce(child, name.split(".", 1), each) is None for each in found)
        }

    def read(self, record: Any) -> Reading:
        if not self._passes(record):
            return None
        fields = self._fields(record)
        if self._id_paths and not isinstance(fields.get("decision_id"), (str, int)):
            return self._read_items(record)
        return self._event(record, fields)

    def _items(self, record: Any) -> list[Any]:
        items: Iterable[Any] = [record]
        for path in self._id_paths:
            items = _split_all(items, path)
        return list(itertools.islice(items, MAX_SLOTS + 1))

    def _read_items(self, record: Any) -> Reading:
        if len(items := self._items(record)) > MAX_SLOTS:
            cause = BadEvent(f"a record lists at most {MAX_SLOTS} impressions", "too_large")
            raise RejectedEvent(cause, self.kind)
        if len(items) <= 1:
            return self._event(items[0], self._fields(items[0])) if items else None
        events: list[Event | RejectedEvent | None] = []
        for item in items:
            try:
                events.append(self._event(item, self._fields(item)))
            except RejectedEvent as error:
                events.append(error)
        return events if any(events) else None

    def _fields(self, record: Any) -> dict[str, Any]:
        fields = self._mapped_fields(record)
        if type(record) is not dict:
            fields = {name: child(record, name) for name in self._unmapped} | fields
        elif not self._unmapped.isdisjoint(record):
            fields = record | fields
        if fields.get("ts") == 0:  # How Protobuf and Go write a time that was never set.
            fields["ts"] = None
        return fields

    def _event(self, record: Any, fields: dict[str, Any]) -> Event | None:
        if not self._item_passes(record):
            return None
        try:
            return convert(fields, self._type)
        except BadEvent:
            pass
        fields = _with_numbers(fields)
        for name in self._unclaimed & fields.keys():
            try:
                msgspec.convert(fields[name], _IF_THEY_FIT[name])
            except msgspec.ValidationError:
                del fields[name]
        try:
            return convert(fields, self._type)
        except BadEvent as error:
            cause = self._missing(fields) or error
            raise RejectedEvent(cause, self.kind, fields.get("decision_id")) from None

    def _missing(self, fields: dict[str, Any]) -> BadEvent | None:
        """Names the path that was looked up. The decoder's own error names only the field."""
        optional = len(self._type.__struct_defaults__)
        for name in self._type.__struct_fields__[:-optional]:
            if fields.get(name) is None:
                return BadEvent(f"no {name} at {spelled(self._terms[name])}")
        return None


def mapped_reader(parse: Parser, *mappings: EventMapping) -> Reader:
    """A record is an event of the first kind whose filter it passes."""

    def read(record: bytes) -> Reading:
        mapping = mappings[0]
        try:
            parsed = parse(record)
            for mapping in mappings:
                if (reading := mapping.read(parsed)) is not None:
                    if len(record) > MAX_EVENT_BYTES:  # Spares most records a call.
                        check_size(record)
                    return reading
        except RejectedEvent:
            raise
        except BadEvent as error:
            raise RejectedEvent(error, mapping.kind) from None
        return None

    return read


def _plain_reader(kind: EventKind, decode: Callable[[bytes], Event]) -> Callable[[bytes], Event]:
    """For records in our own layout."""

    def read(record: bytes) -> Event:
        try:
            return decode(record)
        except BadEvent as error:
            cause = error
        fields = None
        try:
            fields = parse_leniently(record)
            check_size(record)
            return convert(fields, EVENT_TYPES[kind])
        except BadEvent as error:
            code = error.code if fields is None and cause.code != "too_large" else cause.code
            cause = BadEvent(str(error), code)
            raise RejectedEvent(cause, kind, child(fields, "decision_id")) from None

    return read


read_impression = _plain_reader("impression", decode_impression)
read_click = _plain_reader("click", decode_click)
read_outcome = _plain_reader("outcome", decode_outcome)

PLAIN_READERS: dict[EventKind, Callable[[bytes], Event]] = {
    "impression": read_impression,
    "click": read_click,
    "outcome": read_outcome,
}


def _split_all(records: Iterable[Any], path: Path) -> Iterator[Any]:
    return (item for record in records for item in split(record, path))


def _with_numbers(fields: dict[str, Any]) -> dict[str, Any]:
    """A number may be in a string: a constant, or a price filled in by a macro."""
    fields = fields | {name: _number(fields[name]) for name in _NUMBERS if name in fields}
    if type(outcomes := fields.get("outcomes")) is dict:
        fields["outcomes"] = {name: _number(value) for name, value in outcomes.items()}
    return fields


def _number(value: Any) -> Any:
    if isinstance(value, (str, bool)):
        with contextlib.suppress(ValueError):
            return float(value)
    return value
