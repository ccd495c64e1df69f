"""`adpick status` and `adpick history`."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import click

from selector.cli.arguments import complete_experiment, connect
from selector.cli.options import SERVER, with_settings
from selector.cli.output import json_option, print_json
from selector.errors import Unavailable
from selector.settings import Settings

if TYPE_CHECKING:
    from rich.console import RenderableType

_WATCH_S = 1  # As --watch's help says.


@click.command
@click.argument("name", required=False, shell_complete=complete_experiment)
@click.option("--watch", is_flag=True, help="Refresh every second until Ctrl-C.")
@json_option
@with_settings(*SERVER, "client_token")
def status(settings: Settings, name: str | None, watch: bool, as_json: bool) -> None:
    """Show one experiment's report, or list them all."""
    from rich.console import Console

    fetch = functools.partial(connect(settings).call, "GET", *([] if name is None else [name]))
    with contextlib.suppress(KeyboardInterrupt):
        replies = _watched(fetch) if watch else iter([fetch()])
        if as_json:
            for reply in replies:
                print_json(reply)
        else:
            _show(Console(), replies, live=watch)


@click.command
@click.argument("name", shell_complete=complete_experiment)
@json_option
@with_settings(*SERVER, "client_token")
def history(settings: Settings, name: str, as_json: bool) -> None:
    """List every revision of an experiment."""
    from selector.cli.report_table import timestamp

    reply = connect(settings).call("GET", name, "history")
    if as_json:
        return print_json(reply)
    for entry in reply["history"]:
        when, what = timestamp(entry["at"]), "; ".join(entry["changes"])
        click.echo(f"{entry['revision']:>4}  {when}  {entry['action']:<8} {what}")


def _watched(fetch: Callable[[], Any]) -> Iterator[Any]:
    """After the first reply, an outage is shown and does not end the watch."""
    yield fetch()
    while True:
        time.sleep(_WATCH_S)
        try:
            yield fetch()
        except Unavailable as error:
            yield {"error": {"code": error.code, "message": str(error)}}


def _show(console: Any, replies: Iterator[Any], *, live: bool) -> None:
    from rich.live import Live

    if not (live and console.is_terminal):
        for reply in replies:
            console.print(_render(reply))
        return
    with Live(console=console, auto_refresh=False) as screen:
        for reply in replies:
            screen.update(_render(reply), refresh=True)


def _render(reply: Any) -> RenderableType:
    from rich.text import Text

    from selector.cli.report_table import overview_table, report_table

    match reply:
        case {"error": {"message": message}}:
            return Text(message, "red")
        case {"experiments": []}:
            return "No experiments yet. Create some with `adpick apply FILE`."
        case {"experiments": reports}:
            return overview_table(reports)
    return report_table(reply)
