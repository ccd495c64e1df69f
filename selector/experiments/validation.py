"""Checks JSON values against a type, and says what is wrong in words that name each field."""

import itertools
import re
from collections.abc import Mapping
from typing import Any

import msgspec

from selector.errors import AdpickError

_FIELDS_CHECKED = 50  # More than any body has. It bounds the work on one full of unknown fields.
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


def convert[T](fields: Mapping[str, Any], kind: type[T]) -> T:
    """Names every field that is wrong, not only the first."""
    try:
        return msgspec.convert(fields, kind)
    except msgspec.ValidationError as error:
        faults = [str(error)]
    for key, value in itertools.islice(fields.items(), _FIELDS_CHECKED):
        try:
            msgspec.convert({key: value}, kind)
        except msgspec.ValidationError as error:
            if not str(error).startswith(_MISSING):
                faults.append(str(error))
    raise AdpickError("; ".join(dict.fromkeys(map(_in_words, faults))))


def _in_words(fault: str) -> str:
    """msgspec's "Expected `float` < 1.0 - at `$.holdout`" is "holdout: must be below 1"."""
    text, _, place = fault.partition(" - at `$")
    field = place.removesuffix("`")
    if found := re.fullmatch(rf"(Object contains unknown field|{_MISSING}) `(.*)`", text, re.S):
        field += f".{found[2]}"
        text = "is required" if found[1] == _MISSING else "there is no such field"
    elif found := re.fullmatch(r"Expected `\w+` (of length )?([<>]=?) (\S+)", text):
        bound = f"{_BOUNDS[found[2]]} {float(found[3]):,.12g}"
        text = f"must have a length of {bound}" if found[1] else f"must be {bound}"
    elif found := re.fullmatch(r"Expected `(.*)`, got `\w+`", text):
        text = "must be " + " or ".join(_KINDS.get(kind, kind) for kind in found[1].split(" | "))
    elif found := re.fullmatch("Invalid enum value (.*)", text, re.S):
        text = f"{found[1]} is not one of its choices"
    return f"{field.removeprefix('.')}: {text}" if field else text
