"""The `adpick` command. A subcommand's module is imported only when it is asked for."""

import pkgutil
from typing import Any

import click

from selector.errors import AdpickError

COMMANDS = {
    "dev": "selector.cli.dev:dev",
    "worker": "selector.cli.worker:worker",
}


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return pkgutil.resolve_name(COMMANDS[cmd_name]) if cmd_name in COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except AdpickError as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="adpick", prog_name="adpick")
def main() -> None:
    """Choose the best click model for each ad request, and learn from every click."""
