"""Checks JSON values against a type, and says what is wrong in words that name each field."""

import difflib
import functools
import itertools
import re
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec.inspect import Field, Type, type_info

from selector.errors import InvalidFields

_FIELDS_CHECKED = 100  # More than any body has. It bounds the work on one full of unknown fields.
_MISSING = "Object missing required field"
_KINDS = {
    "str": "text",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "array": "a list",
    "object": "an object",
}
_BOUNDS = {"<": "below", "<=": "at most", ">": "above", ">=": "at least"}

_type_info = functools.cache(type_info)


def convert[T](value: Any, kind: type[T]) -> T:
    """Names every field that is wrong, not only the first."""
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        faults = [str(error)]
    for part in itertools.islice(_parts(value), _FIELDS_CHECKED):
        try:
            msgspec.convert(part, kind)
        except msgspec.ValidationError as error:
            if not str(error).startswith(_MISSING):
                faults.append(str(error))
    fields = dict(_in_words(fault, kind) for fault in faults)
    message = "; ".join(f"{path or 'the value'}: {text}" for path, text in fields.items())
    raise InvalidFields(message, fields)


def _parts(value: Any) -> Iterator[dict[str, Any]]:
    """An object's fields one at a time, and those of its `options`."""
    for key, part in value.items() if isinstance(value, dict) else ():
        for each in _parts(part) if key == "options" and isinstance(part, dict) else [part]:
            yield {key: each}


def _in_words(fault: str, kind: type) -> tuple[str, str]:
    """msgspec's "Expected `float` < 1.0 - at `$.holdout`" is "holdout", "must be below 1"."""
    text, _, place = fault.partition(" - at `$")
    path = place.removesuffix("`")
    if found := re.fullmatch(rf"{_MISSING} `(.*)`", text):
        path, text = f"{path}.{found[1]}", "is required"
    elif found := re.fullmatch(r"Object contains unknown field `(.*)`", text, re.S):
        known = [f.encode_name for each in _types_at(kind, path) for f in _fields(each)]
        similar = difflib.get_close_matches(found[1][:100], known, 1)
        path = f"{path}.{found[1]}"
        text = "there is no such field" + (f" (did you mean {similar[0]}?)" if similar else "")
    elif found := re.fullmatch(r"Expected `\w+` (of length )?([<>]=?) (\S+)", text):
        bound = f"{_BOUNDS[found[2]]} {float(found[3]):,.12g}"
        text = f"must have a length of {bound}" if found[1] else f"must be {bound}"
    elif found := re.fullmatch(r"Expected `(.*)`, got `\w+`", text):
        text = "must be " + " or ".join(_KINDS.get(each, each) for each in found[1].split(" | "))
    elif text.startswith("Invalid enum value"):
        choices = [value for each in _types_at(kind, path) for value in getattr(each, "values", ())]
        text = f"must be one of {', '.join(map(str, choices))}"
    return path.removeprefix("."), text


def _types_at(kind: type, path: str) -> list[Type]:
    """What a path such as ".outcomes[0].after" may hold."""
    found = [_type_info(kind)]
    for name in re.findall(r"\.(\w+)", path):
        found = [
            member
            for each in found
            for field in _fields(each)
            if field.encode_name == name
            for member in _members(field.type)
        ]
    return found


def _members(kind: Type) -> Iterator[Type]:
    """A union's members, and a list's items."""
    if inner := getattr(kind, "item_type", None) or getattr(kind, "type", None):
        yield from _members(inner)
    else:
        yield from (m for each in getattr(kind, "types", ()) for m in _members(each))
        yield kind


def _fields(kind: Type) -> tuple[Field, ...]:
    return getattr(kind, "fields", ())
