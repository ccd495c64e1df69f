"""Reads a TOML or JSON file of experiments and templates into the body of a PUT for each."""

import json
import tomllib
from collections import Counter
from pathlib import Path
from typing import Any

from selector.errors import AdpickError

_SHAPE = "define each experiment as [experiments.NAME] with a list of arms"


def read_definitions(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """The templates and the experiments."""
    try:
        document = _parse(path)
        templates = _take_templates(document)
        experiments = _named(_entries(document)) if document or not templates else {}
    except (OSError, ValueError, RecursionError) as error:
        raise AdpickError(f"{path}: {error}") from None
    return templates, {name: _body(definition) for name, definition in experiments.items()}


def _take_templates(document: Any) -> dict[str, Any]:
    templates = document.get("templates") if isinstance(document, dict) else None
    if templates is None or (isinstance(templates, dict) and "arms" in templates):
        return {}  # An experiment may have that name.
    if not isinstance(templates, dict) or not all(isinstance(t, dict) for t in templates.values()):
        raise ValueError("define each template as [templates.NAME] with a `match`")
    for template in document.pop("templates").values():
        if isinstance(template.get("options"), dict):
            template["options"] = _body(template["options"])
    return templates


def _parse(path: Path) -> Any:
    text = path.read_text(encoding="utf-8-sig")
    if path.suffix.lower() == ".json":
        return json.loads(text, object_pairs_hook=_unique)
    return tomllib.loads(text)


def _entries(document: Any) -> Any:
    """The table or list of experiments, whether or not it is wrapped."""
    if isinstance(document, dict):
        if isinstance(document.get("name"), str | int):
            return [document]
        for key in ("experiments", "experiment"):
            if key in document:
                if len(document) > 1:
                    raise ValueError(f"{min(set(document) - {key})!r} is outside any experiment")
                return _entries(document[key])
    return document


def _named(entries: Any) -> dict[str, dict[str, Any]]:
    tables = entries.values() if isinstance(entries, dict) else entries
    if not isinstance(entries, dict | list) or not all(isinstance(t, dict) for t in tables):
        raise ValueError(_SHAPE)
    if not entries:
        raise ValueError(f"there is no experiment in it: {_SHAPE}")
    if isinstance(entries, dict):
        return entries
    if not all(isinstance(table.get("name"), str | int) for table in entries):
        raise ValueError("every experiment in a list needs a name")
    return _unique([(str(table.pop("name")), table) for table in entries])


def _body(definition: dict[str, Any]) -> dict[str, Any]:
    body = dict(definition)
    if body.get("stop_threshold") is False:  # TOML has no null.
        body["stop_threshold"] = None
    arms = body.get("arms")
    if isinstance(arms, dict) and all(isinstance(arm, dict) for arm in arms.values()):
        body["arms"] = [{"name": name, **arm} for name, arm in arms.items()]
    return body


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"{key!r} is defined {count} times")
    return dict(pairs)
