"""The commands that control a running experiment."""

import functools
from collections.abc import Callable
from typing import Any

import click

from selector.cli.arguments import complete_arm, complete_experiment, connect, moment
from selector.cli.options import SERVER, with_settings
from selector.cli.output import json_option, print_json
from selector.settings import Settings

Request = tuple[str, dict[str, Any]]

dry_run_option = click.option("--dry-run", is_flag=True, help="Only say what would change.")
reason_option = click.option("--reason", help="Why. It is kept in the history.")
_arm = click.argument("arm", shell_complete=complete_arm)


def print_result(result: dict[str, Any]) -> None:
    name, revision = result["name"], result["revision"]
    if not result["changes"]:
        click.echo(f"{name}: unchanged (revision {revision})")
        return
    where = "dry run, not applied" if result["dry_run"] else f"revision {revision}"
    click.echo(f"{name}: {'; '.join(result['changes'])} ({where})")
    for span in result.get("spans", ()):
        if span["impressions"] is not None:
            click.echo(f"  {span['impressions']:,} impressions and {span['clicks']:,} clicks")
    if result["dry_run"] and "in_force" in result:
        click.echo(f"  {result['in_force']['summary']}")
    for warning in result.get("warnings", ()):
        click.echo(f"  {warning}")


def _control(request: Callable[..., Request]) -> click.Command:
    """Makes a command of a function that gives the action and the body to send for NAME."""

    @click.command
    @click.argument("name", shell_complete=complete_experiment)
    @dry_run_option
    @reason_option
    @click.option("--if-revision", type=int, help="Refuse if the experiment is at another one.")
    @json_option
    @with_settings(*SERVER)
    @functools.wraps(request)
    def run(
        settings: Settings,
        name: str,
        dry_run: bool,
        reason: str | None,
        if_revision: int | None,
        as_json: bool,
        **values: Any,
    ) -> None:
        action, body = request(**values)
        headers = {} if if_revision is None else {"if-match": f'"{if_revision}"'}
        method, path = ("DELETE", [name]) if action == "delete" else ("POST", [name, action])
        result = connect(settings).call(
            method, *path, body=body, dry_run=dry_run, query={"reason": reason}, headers=headers
        )
        (print_json if as_json else print_result)(result)

    return run


@_control
def pause() -> Request:
    """Freeze the traffic shares. Counting goes on."""
    return "pause", {}


@_control
def resume() -> Request:
    """End a pause, or set a verdict aside and learn on."""
    return "resume", {}


@click.option("--winner", metavar="ARM", shell_complete=complete_arm, help="The arm that wins.")
@_control
def stop(winner: str | None) -> Request:
    """Give a winner the traffic.

    Without --winner, this approves a verdict that is waiting, whose rivals keep the share `watch`.
    If none waits, it takes the arm with the top pbest.
    """
    return "stop", {"winner": winner}


@_control
def archive() -> Request:
    """End an experiment for good.

    Select refuses it from then on. Its report and its name stay until `delete`.
    """
    return "archive", {}


@_control
def delete() -> Request:
    """Free an archived experiment's counts, history and name. This cannot be undone."""
    return "delete", {}


@_arm
@_control
def disable(arm: str) -> Request:
    """Take an arm out of the traffic until `enable`."""
    return "disable", {"arm": arm}


@_arm
@_control
def enable(arm: str) -> Request:
    """Put a disabled arm back."""
    return "enable", {"arm": arm}


@_arm
@_control
def pin(arm: str) -> Request:
    """Send all traffic to one arm until `unpin`."""
    return "pin", {"arm": arm}


@_control
def unpin() -> Request:
    """End a pin."""
    return "unpin", {}


@click.option("--undo", is_flag=True, help="Undo the exclusions that overlap the span, or all.")
@click.option("--to", "end", type=moment, metavar="TIME", help="The span's end.")
@click.option("--from", "start", type=moment, metavar="TIME", help="The span's start.")
@_control
def exclude(start: float | None, end: float | None, undo: bool) -> Request:
    """Take a span of time out of the statistics.

    This reopens the verdict. Older counts are kept in longer periods, so the span may widen: the
    one really excluded is printed.

    TIME is 2027-01-02T14:00Z (local time if it has no zone), 90m (that long ago; also s, h and d),
    now, or epoch seconds.
    """
    if not undo and (start is None or end is None):
        raise click.UsageError("give the span with --from and --to")
    return "include" if undo else "exclude", {"from": start, "to": end}
