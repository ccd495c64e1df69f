"""Options that several commands share."""

import functools
from collections.abc import Callable
from typing import Any

import click
from pydantic import SecretStr, ValidationError

from selector.errors import AdpickError
from selector.settings import Settings

Command = Callable[..., None]

KAFKA = (*(name for name in Settings.model_fields if name.startswith("kafka")), "prefix", "shards")
REDIS = ("redis", "redis_cluster")
INPUTS = (
    *(
        name
        for name in Settings.model_fields
        if name.startswith(("impressions_", "clicks_", "outcomes_"))
    ),
    "schema_registry",
    "start_from",
    "grace_s",
)
TOKENS = ("admin_token", "client_token", "tokens_file")
SERVER = ("url", "admin_token")


def with_settings(*names: str) -> Callable[[Command], Command]:
    """Adds a flag for each named setting, and passes the command one `settings` in their place."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**values: Any) -> None:
            flags = {name: value for name in names if (value := values.pop(name)) is not None}
            if "kafka" in names:
                from selector.logs import configure_logs

                configure_logs(quiet=True)  # Services turn them up again.
            command(settings=_settings(flags), **values)

        for name in reversed(names):
            _option(name)(run)
        return run

    return decorate


def _option(name: str) -> Callable[[Command], Command]:
    field = Settings.model_fields[name]
    default = field.default
    shown = default.get_secret_value() if isinstance(default, SecretStr) else default
    source = f"ADPICK_{name.upper()}" + (f"; default {shown}" if shown else "")
    return click.option(
        f"--{name.replace('_', '-')}",
        is_flag=field.annotation is bool,
        default=None,
        help=f"{field.description}  [{source}]",
    )


def _settings(flags: dict[str, Any]) -> Settings:
    try:
        return Settings(**flags)
    except ValidationError as error:
        faults = [f"ADPICK_{str(e['loc'][0]).upper()}: {e['msg']}" for e in error.errors()]
        raise AdpickError("bad settings. " + "; ".join(faults)) from None
