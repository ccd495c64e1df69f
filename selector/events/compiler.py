"""Compiles mappings and filters to Python functions, as `dataclasses` does for `__init__`.

Looping over their paths for each record would cost more than all the rest of ingest. A setting's
text enters the source only through `repr`.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from selector.events.paths import Focused, Path, child, is_index, item_at
from selector.events.syntax import Condition, Terms

type Fields = dict[str, Any]


def compile_filter(conditions: Sequence[Condition]) -> Callable[[Any], bool]:
    tests = [f"holds[{n}]({_path(each.path)})" for n, each in enumerate(conditions)]
    holds = [each.holds for each in conditions]
    return _function(" and ".join(tests) or "True", holds=holds)


def compile_mapping(mapped: Mapping[str, Terms]) -> Callable[[Any], Fields]:
    values: dict[str, str] = {}
    objects: dict[str, dict[str, str]] = {}
    for name, terms in mapped.items():
        field, dot, key = name.partition(".")
        if dot:
            objects.setdefault(field, {})[key] = _value(terms)
        else:
            values[field] = _value(terms)
    values |= {field: f"present({{{_entries(keys)}}})" for field, keys in objects.items()}
    return _function(f"{{{_entries(values)}}}", present=_present)


def _function(expression: str, **names: object) -> Callable[..., Any]:
    scope = {
        "child": child,
        "item_at": item_at,
        "Focused": Focused,
        "JOINABLE": {str, int},
        **names,
    }
    function: Callable[..., Any] = eval(f"lambda record: {expression}", scope)
    return function


def _entries(sources: Mapping[str, str]) -> str:
    return ", ".join(f"{key!r}: {source}" for key, source in sources.items())


def _value(terms: Terms) -> str:
    """A part that is neither text nor a whole number is the whole value, to be refused by name."""
    if len(terms) == 1:
        return repr(terms[0]) if isinstance(terms[0], str) else _path(terms[0])
    parts = (
        repr(term) if isinstance(term, str) else f"f'{{p{n}}}'" for n, term in enumerate(terms)
    )
    source = " ".join(parts)  # Literals side by side are one f-string.
    for n, term in reversed(list(enumerate(terms))):
        if not isinstance(term, str):
            source = f"({source} if type(p{n} := {_path(term)}) in JOINABLE else p{n})"
    return source


def _path(path: Path) -> str:
    source = "record"
    for step in path:
        other = f"item_at(v, {int(step)})" if is_index(step) else f"child(v, {step!r})"
        source = f"(v.get({step!r}) if type(v := {source}) is dict else {other})"
    return f"(v.item if type(v := {source}) is Focused else v)"


def _present(values: Fields) -> Fields:
    return {key: value for key, value in values.items() if value is not None}
