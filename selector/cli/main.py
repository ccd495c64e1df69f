"""The `adpick` command. A subcommand's module is imported only when it is asked for."""

import pkgutil
from typing import Any

import click

from selector.errors import AdpickError

COMMANDS = {
    "demo": "selector.cli.demo:demo",
    "dev": "selector.cli.dev:dev",
    "serve": "selector.cli.serve:serve",
    "apply": "selector.cli.apply:apply",
    "status": "selector.cli.status:status",
    "history": "selector.cli.history:history",
    "pause": "selector.cli.operate:pause",
    "resume": "selector.cli.operate:resume",
    "stop": "selector.cli.operate:stop",
    "archive": "selector.cli.operate:archive",
    "delete": "selector.cli.operate:delete",
    "disable": "selector.cli.operate:disable",
    "enable": "selector.cli.operate:enable",
    "pin": "selector.cli.operate:pin",
    "unpin": "selector.cli.operate:unpin",
    "exclude": "selector.cli.operate:exclude",
    "worker": "selector.cli.worker:worker",
    "tail": "selector.cli.topics:tail",
    "topics": "selector.cli.topics:topics",
    "rebuild": "selector.cli.recovery:rebuild",
    "redrive": "selector.cli.recovery:redrive",
    "backup": "selector.cli.backup:backup",
    "restore": "selector.cli.backup:restore",
    "replay": "selector.cli.replay:replay",
    "export": "selector.cli.export:export",
    "simulate": "selector.cli.simulate:simulate",
    "report": "selector.cli.report:report",
    "evaluate": "selector.cli.evaluate:evaluate",
    "allocate": "selector.cli.allocate:allocate",
    "doctor": "selector.cli.doctor:doctor",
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
