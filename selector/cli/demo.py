"""`adpick demo`."""

import contextlib
from typing import TYPE_CHECKING

import click

from selector.cli.dev import DEFAULTS, broker_option, port_option
from selector.cli.output import print_json
from selector.errors import AdpickError

if TYPE_CHECKING:
    from selector.local.stack import Broker


@click.command()
@click.option(
    "--seconds",
    type=click.IntRange(min=1),
    default=45,
    show_default=True,
    help="Stop the traffic after this long, if there is no verdict by then.",
)
@port_option(0)
@broker_option("memory")
@click.option("--stay", is_flag=True, help="Keep the dashboard up afterwards, until Ctrl-C.")
@click.option("--json", "as_json", is_flag=True, help="Print the final report as the last line.")
def demo(seconds: int, port: int, broker: Broker, stay: bool, as_json: bool) -> None:
    """Watch adpick find the best of four click models in simulated ad traffic."""
    from rich.console import Console

    from selector.local.demo.ad_server import AdServer
    from selector.local.demo.traffic import final_report, run_traffic
    from selector.local.demo.view import arms_table, conclusion, show_progress
    from selector.local.stack import Layout, interrupt_on_signals, local_stack

    console = Console(stderr=as_json, markup=False, highlight=False)
    interrupt_on_signals()
    console.print("Starting Kafka, Redis, a worker and a server...")
    with local_stack(DEFAULTS, Layout(broker=broker, http_port=port)) as stack:
        console.print(f"Dashboard: {stack.settings.url}/\n")
        server = AdServer(stack.settings.url)
        try:
            server.create_experiments()
            show_progress(console, run_traffic(server, seconds, stack.check))
            report = final_report(server)
        except AdpickError:
            stack.check()  # A process that died is the better explanation.
            raise
        console.print(arms_table(report), "", conclusion(report), sep="\n")
        if as_json:
            print_json(report)
        if stay:
            console.print("\nThe dashboard stays up until Ctrl-C.")
            with contextlib.suppress(KeyboardInterrupt):
                stack.watch()
