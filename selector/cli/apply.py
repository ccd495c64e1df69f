"""`adpick apply`."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from selector.cli.arguments import connect
from selector.cli.definitions import read_definitions
from selector.cli.operate import dry_run_option, print_result
from selector.cli.options import SERVER, with_settings
from selector.cli.output import json_option, print_json
from selector.errors import AdpickError, Unavailable
from selector.settings import Settings


@click.command
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@dry_run_option
@json_option
@with_settings(*SERVER)
def apply(settings: Settings, file: Path, dry_run: bool, as_json: bool) -> None:
    """Create or update the experiments in a TOML or JSON file.

    All are checked before any is changed, and running it twice changes nothing. Experiments that
    the file does not name are left alone, and so are on-call controls.

    \b
      [experiments.home]
      arms = ["logistic", { name = "gbdt", payload = { uri = "s3://models/7" } }]
    """
    put = functools.partial(connect(settings).call, "PUT")
    definitions = read_definitions(file)
    results = []
    for result in _dry_run_all(put, file, definitions):
        if result["changes"] and not dry_run:
            result = put(result["name"], body=definitions[result["name"]])
        results.append({**result, "dry_run": dry_run})
        if not as_json:
            print_result(result)
    if as_json:
        print_json({"experiments": results})


def _dry_run_all(put: Callable[..., Any], file: Path, definitions: dict[str, Any]) -> list[Any]:
    results, faults = [], []
    for name, definition in definitions.items():
        try:
            results.append(put(name, body=definition, dry_run=True))
        except AdpickError as error:
            if isinstance(error, Unavailable) or error.code in ("unauthorized", "forbidden"):
                raise
            faults.append(f"\n  {name}: {error}")
    if faults:
        raise AdpickError(f"{file} has faults, so nothing was changed:{''.join(faults)}")
    return results
