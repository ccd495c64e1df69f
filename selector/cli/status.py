"""`adpick status`."""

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
_ROWS = 50  # As --limit's does.
_STATES = ("measuring", "running", "paused", "stopped", "archived")


@click.command
@click.argument("name", required=False, shell_complete=complete_experiment)
@click.option("--by", type=click.Choice(["day"]), help="Counts and rates by arm and UTC day.")
@click.option("--attention", is_flag=True, help="List only those that need attention.")
@click.option("--search", "q", metavar="TEXT", help="List only those with this in the name.")
@click.option("--state", type=click.Choice(_STATES), help="List only those in this state.")
@click.option("--limit", type=int, help="List this many.  [default: 50, or all with --json]")
@click.option("--watch", is_flag=True, help="Refresh every second until Ctrl-C.")
@json_option
@with_settings(*SERVER, "client_token")
def status(
    settings: Settings, name: str | None, by: str | None, watch: bool, as_json: bool, **query: Any
) -> None:
    """Show one experiment's report, or list them, with those that need attention first."""
    from rich.console import Console

    query = {key: value for key, value in query.items() if value is not None and value is not False}
    if name is None and by:
        raise click.UsageError("--by needs an experiment's NAME")
    if name is not None and query:
        raise click.UsageError("--attention, --search, --state and --limit go without a NAME")
    if name is None and not as_json:
        query.setdefault("limit", _ROWS)
    path = [] if name is None else [name, "days"] if by else [name]
    fetch = functools.partial(connect(settings).call, "GET", *path, query=query)
    with contextlib.suppress(KeyboardInterrupt):
        replies = _watched(fetch) if watch else iter([fetch()])
        if as_json:
            for reply in replies:
                print_json(reply)
        else:
            _show(Console(), replies, live=watch)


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

    from selector.cli.report_table import days_table, overview_table, report_table

    match reply:
        case {"error": {"message": message}}:
            return Text(message, "red")
        case {"counts": {"experiments": 0}}:
            return "No experiments yet. Create some with `adpick apply FILE`."
        case {"experiments": _}:
            return overview_table(reply)
        case {"days": days}:
            return days_table(days) if days else "No impressions yet."
    return report_table(reply)
