"""Compiles mappings and filters to Python functions, as `dataclasses` does for `__init__`.

Looping over their paths for each record would cost more than all the rest of ingest. A setting's
text enters the source only through `repr`.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from selector.events.paths import Focused, Path, child
from selector.events.syntax import Condition, Terms

type Fields = dict[str, Any]


def compile_filter(conditions: Sequence[Condition]) -> Callable[[Any], bool]:
    tests = [f"holds[{n}]({_path(each.path)})" for n, each in enumerate(conditions)]
    holds = [each.holds for each in conditions]
    return _function("record", " and ".join(tests) or "True", holds=holds)


def compile_mapping(mapped: Mapping[str, Terms]) -> Callable[[Any, Fields], Fields]:
    """The function takes a record, and the fields to which it adds the mapped ones."""
    values: dict[str, str] = {}
    objects: dict[str, dict[str, str]] = {}
    for name, terms in mapped.items():
        field, dot, key = name.partition(".")
        if dot:
            objects.setdefault(field, {})[key] = _value(terms)
        else:
            values[field] = _value(terms)
    values |= {field: f"present({{{_entries(keys)}}})" for field, keys in objects.items()}
    return _function("record, top", f"{{**top, {_entries(values)}}}", present=_present)


def _function(parameters: str, expression: str, **names: object) -> Callable[..., Any]:
    scope = {"child": child, "Focused": Focused, "JOINABLE": {str, int}, **names}
    function: Callable[..., Any] = eval(f"lambda {parameters}: {expression}", scope)
    return function


def _entries(sources: Mapping[str, str]) -> str:
    return ", ".join(f"{key!r}: {source}" for key, source in sources.items())


def _value(terms: Terms) -> str:
    """A part that is neither text nor a whole number is the whole value, to be refused by name."""
    if len(terms) == 1:
        return repr(terms[0]) if isinstance(terms[0], str) else _path(terms[0])
    parts = [repr(term) if isinstance(term, str) else f"p{n}" for n, term in enumerate(terms)]
    source = f"{'%s' * len(parts)!r} % ({', '.join(parts)})"
    for part, term in reversed(list(zip(parts, terms, strict=True))):
        if not isinstance(term, str):
            source = f"({source} if type({part} := {_path(term)}) in JOINABLE else {part})"
    return source


def _path(path: Path) -> str:
    source = "record"
    for step in path:
        source = f"(v.get({step!r}) if type(v := {source}) is dict else child(v, {step!r}))"
    return f"(v.item if type(v := {source}) is Focused else v)"


def _present(values: Fields) -> Fields:
    return {key: value for key, value in values.items() if value is not None}
