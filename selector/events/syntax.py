"""The text of mappings and filters, as docs/topics.md gives it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from selector.errors import AdpickError
from selector.events.paths import Path

_CONSTANT = r"'[^']*'|\"[^\"]*\""
_PATH = r"[^\s'\",+=|!]+"
_TERM = rf"(?:{_CONSTANT}|{_PATH})"
_ASSIGNMENT = re.compile(rf"\s*({_PATH})\s*=\s*({_TERM}(?:\s*\+\s*{_TERM})*)\s*(?:,|$)")
_CONDITION = re.compile(rf"\s*({_PATH})\s*(!?=)\s*({_TERM}(?:\s*\|\s*{_TERM})*)\s*(?:,|$)")
_BETWEEN_FIELDS = "\x1f"  # ASCII unit separator, so that 1 + 23 and 12 + 3 are different ids.
_OBJECTS = ("context.", "outcomes.")  # Fields whose keys can be mapped one by one.

type Terms = list[str | Path]
"""What a field is put together from: constants and paths."""


@dataclass(frozen=True, slots=True)
class Condition:
    path: Path
    values: frozenset[str]
    negated: bool

    def holds(self, value: Any) -> bool:
        """Of the value at the path."""
        if value is None:
            return ("null" in self.values) != self.negated
        if type(value) is not str:
            value = None if isinstance(value, (list, dict)) else msgspec.json.encode(value).decode()
        return (value in self.values or "*" in self.values) != self.negated


def parse_mapping(text: str, setting: str, names: Sequence[str]) -> dict[str, Terms]:
    fields: dict[str, Terms] = {}
    for name, expression in _clauses(_ASSIGNMENT, text, setting, "decision_id=req.id+imp.id"):
        if (name.partition(".")[0] if name.startswith(_OBJECTS) else name) not in names:
            raise AdpickError(f"{setting}: {name} is not one of {', '.join(names)}")
        terms = fields[name] = []
        for term in re.findall(_TERM, expression):
            constant = re.fullmatch(_CONSTANT, term)
            if not constant and terms and isinstance(terms[-1], tuple):
                terms.append(_BETWEEN_FIELDS)
            terms.append(term[1:-1] if constant else tuple(term.split(".")))
    return fields


def parse_filter(text: str, setting: str) -> list[Condition]:
    return [
        Condition(
            tuple(path.split(".")),
            frozenset(value.strip("'\"") for value in re.findall(_TERM, values)),
            operator == "!=",
        )
        for path, operator, values in _clauses(_CONDITION, text, setting, "type=view,env!=test")
    ]


def paths_of(terms: Terms) -> list[Path]:
    return [term for term in terms if isinstance(term, tuple)]


def spelled(terms: Terms) -> str:
    return "+".join(".".join(path) for path in paths_of(terms))


def _clauses(pattern: re.Pattern[str], text: str, setting: str, example: str) -> list[Any]:
    clauses, position = [], 0
    while position < len(text):
        if not (match := pattern.match(text, position)):
            raise AdpickError(f"{setting}: cannot read {text[position:]!r}; write as in {example}")
        clauses.append(match.groups())
        position = match.end()
    return clauses
