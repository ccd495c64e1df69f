"""Finding values in a decoded record, by paths such as `req.imp.id`."""

from collections.abc import Iterable, Iterator
from typing import Any

type Path = tuple[str, ...]

type Projection = dict[str, Projection] | None
"""The parts of a record that are needed. None is the whole value."""


class Focused(list[Any]):
    """A list of which one item is being read. A path with an index still sees them all."""

    item: Any


def child(value: Any, name: str) -> Any:
    """None if it is absent. A list of one item needs no index."""
    if type(value) is list:
        value = len(value) == 1 and value[0]
    elif type(value) is Focused:
        value = value.item
    return value.get(name) if type(value) is dict else None


def item_at(value: Any, index: int) -> Any:
    return value[index] if isinstance(value, list) and index < len(value) else None


def split(value: Any, path: Path) -> Iterator[Any]:
    """The value once for each item of the lists that the path passes through with no index."""
    if type(value) is Focused:  # Another path has chosen the item.
        yield from (_focused(value, each) for each in split(value.item, path))
    elif type(value) is list and not (path and is_index(path[0])):
        yield from (_focused(value, each) for item in value for each in split(item, path))
    elif type(value) is dict and path and path[0] in value:
        yield from (value | {path[0]: each} for each in split(value[path[0]], path[1:]))
    else:
        yield value


def projection(paths: Iterable[Path]) -> Projection:
    rests: dict[str, list[Path]] = {}
    for path in paths:
        if not path or is_index(path[0]):
            return None
        rests.setdefault(path[0], []).append(path[1:])
    return {step: projection(rest) for step, rest in rests.items()}


def _focused(items: list[Any], item: Any) -> Focused:
    focused = Focused(items)
    focused.item = item
    return focused


def is_index(step: str) -> bool:
    return step.isdigit() and step.isascii()
