"""`adpick history`."""

import click

from selector.cli.arguments import complete_experiment, connect
from selector.cli.options import SERVER, with_settings
from selector.cli.output import json_option, print_json
from selector.settings import Settings


@click.command
@click.argument("name", shell_complete=complete_experiment)
@click.option("--limit", type=int, help="Only so many of the latest, newest first.")
@json_option
@with_settings(*SERVER, "client_token")
def history(settings: Settings, name: str, limit: int | None, as_json: bool) -> None:
    """List an experiment's revisions: what changed, who did it, and why."""
    from selector.cli.report_table import timestamp

    reply = connect(settings).call("GET", name, "history", query={"limit": limit})
    if as_json:
        return print_json(reply)
    for entry in reply["history"]:
        when, what = timestamp(entry["at"]), "; ".join(entry["changes"])
        why = f": {entry['reason']}" if entry["reason"] else ""
        who = f" (by {entry['actor']}{why})" if entry["actor"] else ""
        click.echo(f"{entry['revision']:>4}  {when}  {entry['action']:<8} {what}{who}")
