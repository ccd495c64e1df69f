"""`adpick apply`."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click

from selector.cli.arguments import connect
from selector.cli.definitions import read_definitions
from selector.cli.operate import dry_run_option, print_result, reason_option
from selector.cli.options import SERVER, with_settings
from selector.cli.output import json_option, print_json
from selector.errors import AdpickError, Unavailable
from selector.limits import MAX_BODY_BYTES, MAX_DEFINITIONS
from selector.settings import Settings

Results = dict[tuple[str, str], dict[str, Any]]  # By kind and name.


@click.command
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@dry_run_option
@reason_option
@json_option
@with_settings(*SERVER)
def apply(settings: Settings, file: Path, dry_run: bool, reason: str | None, as_json: bool) -> None:
    """Create or update the experiments and templates in a TOML or JSON file.

    All are checked before any is changed, and running it twice changes nothing. What the file
    does not name is left alone, and so are on-call controls.

    \b
      [experiments.home]
      arms = ["logistic", { name = "gbdt", payload = { uri = "s3://models/7" } }]
      [templates.campaigns]
      match = "camp-*"
    """
    templates, experiments = read_definitions(file)
    put = functools.partial(connect(settings).call, "PUT", query={"reason": reason})
    results = _put_all(functools.partial(put, dry_run=True), templates, experiments)
    _refuse_faults(results, f"{file} has faults, so nothing was changed")
    if not dry_run:
        changed = {(kind, name) for (kind, name), result in results.items() if result["changes"]}
        results = {key: result | {"dry_run": False} for key, result in results.items()}
        results |= _put_all(
            put,
            {name: body for name, body in templates.items() if ("templates", name) in changed},
            {name: body for name, body in experiments.items() if ("experiments", name) in changed},
        )
    _show({key: result for key, result in results.items() if "error" not in result}, as_json)
    _refuse_faults(results, "these were not applied")


def _put_all(
    put: Callable[..., Any], templates: dict[str, Any], experiments: dict[str, Any]
) -> Results:
    from selector.cli.remote import encode_json  # `--help` should not wait for urllib3 to load.

    results = {}
    for name, body in templates.items():
        try:
            results["templates", name] = put(name, body=body, under="templates")
        except AdpickError as error:
            if isinstance(error, Unavailable) or error.code in ("unauthorized", "forbidden"):
                raise
            results["templates", name] = _refusal(error)
    sizes = {}
    for name, body in experiments.items():
        try:
            sizes[name] = len(encode_json({name: body}))
        except AdpickError as error:
            results["experiments", name] = _refusal(error)
    for names in _batches(sizes):
        batch = {name: experiments[name] for name in names}
        for result in put(body={"experiments": batch})["experiments"]:
            if result.get("error", {}).get("code") == Unavailable.code:
                raise Unavailable(result["error"]["message"])
            results["experiments", result["name"]] = result
    return results


def _batches(sizes: dict[str, int]) -> Iterator[list[str]]:
    names, total = list[str](), 0
    for name, size in sizes.items():
        if names and (len(names) == MAX_DEFINITIONS or total + size > MAX_BODY_BYTES // 2):
            yield names
            names, total = [], 0
        names.append(name)
        total += size
    if names:
        yield names


def _refusal(error: AdpickError) -> dict[str, Any]:
    return {"error": {"code": error.code, "message": str(error)}}


def _refuse_faults(results: Results, heading: str) -> None:
    faults = [
        f"\n  {_label(*key)}: {result['error']['message']}"
        for key, result in results.items()
        if "error" in result
    ]
    if faults:
        raise AdpickError(f"{heading}:{''.join(faults)}")


def _show(results: Results, as_json: bool) -> None:
    if as_json:
        by_kind: dict[str, list[Any]] = {"experiments": []}
        for (kind, _), result in results.items():
            by_kind.setdefault(kind, []).append(result)
        return print_json(by_kind)
    for key, result in results.items():
        print_result(result | {"name": _label(*key)})


def _label(kind: str, name: str) -> str:
    return f"template {name}" if kind == "templates" else name
