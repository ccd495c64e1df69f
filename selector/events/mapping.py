"""Reads events from records in any JSON layout, through a field mapping and a filter."""

import contextlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec
import orjson

from selector.errors import AdpickError
from selector.events.schema import (
    BadEvent,
    Click,
    EventKind,
    Impression,
    check_size,
    convert,
    decode_click,
    decode_impression,
)

Reader = Callable[[bytes], Impression | Click | None]
"""Gives None for other traffic, and raises `RejectedEvent` for an event that it cannot read."""

_CONSTANT = r"'[^']*'|\"[^\"]*\""
_PATH = r"[^\s'\",+=|!]+"
_TERM = rf"(?:{_CONSTANT}|{_PATH})"
_ASSIGNMENT = re.compile(rf"\s*({_PATH})\s*=\s*({_TERM}(?:\s*\+\s*{_TERM})*)\s*(?:,|$)")
_CONDITION = re.compile(rf"\s*({_PATH})\s*(!?=)\s*({_TERM}(?:\s*\|\s*{_TERM})*)\s*(?:,|$)")
_BETWEEN_FIELDS = "\x1f"  # ASCII unit separator, so that 1 + 23 and 12 + 3 are different ids.
_NUMBERS = ("probability", "value")
_FEATURE = "context."

_Terms = list[str | list[str]]
"""What a field is put together from: a constant is a string, and a path a list of steps."""


class RejectedEvent(BadEvent):
    """A bad event, with what its dead letter needs."""

    def __init__(self, cause: BadEvent, kind: EventKind, decision_id: object = None) -> None:
        super().__init__(str(cause), cause.code)
        self.kind = kind
        readable = isinstance(decision_id, str | int) and not isinstance(decision_id, bool)
        self.decision_id = str(decision_id) if readable else None


@dataclass(frozen=True)
class Condition:
    path: list[str]
    values: frozenset[str]
    negated: bool

    def holds(self, record: Any) -> bool:
        value = _find(record, self.path)
        text = value if isinstance(value, str) else None
        if not isinstance(value, str | list | dict):
            text = orjson.dumps(value).decode()
        return (text in self.values or ("*" in self.values and value is not None)) != self.negated


class EventMapping:
    """How one kind of event is written on a topic."""

    def __init__(self, kind: EventKind, mapping: str | None, conditions: str | None) -> None:
        self.kind = kind
        self._type: Any = Impression if kind == "impression" else Click
        self._fields = _parse_mapping(mapping or "", kind, self._type.__struct_fields__)
        self._required = [each.name for each in msgspec.structs.fields(self._type) if each.required]
        self._features = {
            name.removeprefix(_FEATURE): self._fields.pop(name)
            for name in list(self._fields)
            if name.startswith(_FEATURE)
        }
        self.conditions = _parse_filter(conditions or "", kind)

    def matches(self, record: Any) -> bool:
        return all(condition.holds(record) for condition in self.conditions)

    def read(self, record: Any) -> Impression | Click:
        fields = _extract(record, self._fields)
        if self._features:
            fields["context"] = _extract(record, self._features)
        for name in _NUMBERS:
            if type(fields.get(name)) is str:  # A constant, or a price filled in by a macro.
                with contextlib.suppress(ValueError):
                    fields[name] = float(fields[name])
        try:
            event: Impression | Click = convert(fields, self._type)
        except BadEvent as error:
            cause = self._missing(fields) or error
            raise RejectedEvent(cause, self.kind, fields.get("decision_id")) from None
        return event

    def _missing(self, fields: dict[str, Any]) -> BadEvent | None:
        """Names the path that was looked up. The decoder's own error names only the field."""
        for name in self._required:
            if name not in fields:
                paths = [".".join(term) for term in self._fields[name] if isinstance(term, list)]
                return BadEvent(f"no {name} at {'+'.join(paths)}")
        return None


def read_impression(record: bytes) -> Impression:
    try:
        return decode_impression(record)
    except BadEvent as error:
        raise RejectedEvent(error, "impression", _own_id(record)) from None


def read_click(record: bytes) -> Click:
    try:
        return decode_click(record)
    except BadEvent as error:
        raise RejectedEvent(error, "click") from None


def _own_id(record: bytes) -> object:
    try:
        return _find(orjson.loads(record), ["decision_id"])
    except orjson.JSONDecodeError:
        return None


def mapped_reader(*mappings: EventMapping) -> Reader:
    def read(record: bytes) -> Impression | Click | None:
        try:
            parsed = orjson.loads(record)
        except orjson.JSONDecodeError as error:
            if mappings[0].conditions:
                return None  # It cannot pass the filter, so it is other traffic.
            raise RejectedEvent(BadEvent(str(error), "invalid_json"), mappings[0].kind) from None
        for each in mappings:
            if each.matches(parsed):
                try:
                    check_size(record)
                except BadEvent as error:
                    raise RejectedEvent(error, each.kind) from None
                return each.read(parsed)
        return None

    return read


def _find(value: Any, path: list[str]) -> Any:
    for step in path:
        if isinstance(value, list):
            if step.isascii() and step.isdigit():
                value = value[int(step)] if int(step) < len(value) else None
                continue
            value = value[0] if len(value) == 1 else None  # Such as OpenRTB's usual `imp`.
        value = value.get(step) if isinstance(value, dict) else None
    return value


def _extract(record: Any, fields: dict[str, _Terms]) -> dict[str, Any]:
    return {
        name: value
        for name, terms in fields.items()
        if (value := _field_value(record, terms)) is not None
    }


def _field_value(record: Any, terms: _Terms) -> Any:
    values = [term if isinstance(term, str) else _find(record, term) for term in terms]
    if len(values) == 1:
        return values[0]
    return "".join(map(str, values)) if all(type(v) in (str, int) for v in values) else None


def _clauses(pattern: re.Pattern[str], text: str, setting: str, example: str) -> list[Any]:
    clauses, position = [], 0
    while position < len(text):
        if not (match := pattern.match(text, position)):
            raise AdpickError(f"{setting}: cannot read {text[position:]!r}; write as in {example}")
        clauses.append(match.groups())
        position = match.end()
    return clauses


def _parse_mapping(text: str, kind: EventKind, names: tuple[str, ...]) -> dict[str, _Terms]:
    setting = f"ADPICK_{kind.upper()}S_MAP"
    fields: dict[str, _Terms] = {name: [[name]] for name in names}
    for name, expression in _clauses(_ASSIGNMENT, text, setting, "decision_id=req.id+imp.id"):
        if ("context" if name.startswith(_FEATURE) else name) not in names:
            raise AdpickError(f"{setting}: {name} is not one of {', '.join(names)}")
        terms = fields[name] = []
        for term in re.findall(_TERM, expression):
            constant = re.fullmatch(_CONSTANT, term)
            if not constant and terms and isinstance(terms[-1], list):
                terms.append(_BETWEEN_FIELDS)
            terms.append(term[1:-1] if constant else term.split("."))
    return fields


def _parse_filter(text: str, kind: EventKind) -> list[Condition]:
    clauses = _clauses(_CONDITION, text, f"ADPICK_{kind.upper()}S_FILTER", "type=view,env!=test")
    return [
        Condition(
            path.split("."),
            frozenset(value.strip("'\"") for value in re.findall(_TERM, values)),
            operator == "!=",
        )
        for path, operator, values in clauses
    ]
