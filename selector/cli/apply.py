"""`adpick apply`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from selector.cli.arguments import connect
from selector.cli.definitions import read_definitions
from selector.cli.operate import dry_run_option, print_outcome
from selector.cli.options import SERVER, with_settings
from selector.cli.output import json_option, print_json
from selector.errors import AdpickError, Unavailable
from selector.settings import Settings

if TYPE_CHECKING:
    from selector.cli.remote import Remote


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
    remote = connect(settings)
    definitions = read_definitions(file)
    outcomes = []
    for outcome in _rehearse(remote, file, definitions):
        if outcome["changes"] and not dry_run:
            outcome = _put(remote, outcome["name"], definitions[outcome["name"]], dry_run=False)
        outcomes.append({**outcome, "dry_run": dry_run})
        if not as_json:
            print_outcome(outcome)
    if as_json:
        print_json({"experiments": outcomes})


def _rehearse(remote: "Remote", file: Path, definitions: dict[str, Any]) -> list[dict[str, Any]]:
    outcomes, faults = [], []
    for name, definition in definitions.items():
        try:
            outcomes.append(_put(remote, name, definition, dry_run=True))
        except AdpickError as error:
            if isinstance(error, Unavailable) or error.code in ("unauthorized", "forbidden"):
                raise
            faults.append(f"\n  {name}: {error}")
    if faults:
        raise AdpickError(f"{file} has faults, so nothing was changed:{''.join(faults)}")
    return outcomes


def _put(remote: "Remote", name: str, definition: Any, *, dry_run: bool) -> Any:
    try:
        body = json.dumps(definition, allow_nan=False, default=lambda moment: moment.isoformat())
    except ValueError:
        raise AdpickError("nan and inf are not allowed") from None
    headers = {"content-type": "application/json"}
    return remote.call("PUT", name, content=body, headers=headers, params={"dry_run": dry_run})
