"""The arguments of the operating commands, with completion from the server."""

import re
import time
from datetime import datetime
from typing import TYPE_CHECKING

import click

from selector.errors import AdpickError
from selector.settings import Settings

if TYPE_CHECKING:
    from selector.cli.remote import Remote

_AGO = re.compile(r"-?(\d+(?:\.\d+)?) ?([smhd])(?: ago)?")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


def connect(settings: Settings) -> Remote:
    from selector.cli.remote import Remote  # `--help` should not wait for urllib3 to load.

    return Remote(settings)


def complete_experiment(_: click.Context, __: click.Parameter, start: str) -> list[str]:
    return _names("experiments", start, query={"q": start, "limit": 500})


def complete_arm(context: click.Context, _: click.Parameter, start: str) -> list[str]:
    return _names("arms", start, context.params.get("name") or "", "definition")


def _names(field: str, start: str, *path: str, query: dict[str, object] | None = None) -> list[str]:
    try:
        remote = connect(Settings.model_validate({}))
        entries = remote.call("GET", *path, query=query, timeout_s=2)[field]
    except AdpickError:
        return []
    return [entry["name"] for entry in entries if entry["name"].startswith(start)]


def moment(text: str) -> float:
    """Epoch seconds or milliseconds, from `now`, an age such as 90m, a number or ISO 8601."""
    if text == "now":
        return time.time()
    if ago := _AGO.fullmatch(text):
        return time.time() - float(ago[1]) * _SECONDS[ago[2]]
    if re.fullmatch(r"\d+(\.\d+)?", text):
        return float(text)
    try:
        return datetime.fromisoformat(text.upper()).timestamp()
    except ValueError, OverflowError:
        raise click.BadParameter(
            f"{text!r} is not a time such as 2027-01-02T14:00Z, 90m (ago), now or epoch seconds"
        ) from None
