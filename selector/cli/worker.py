"""`adpick worker`."""

import click

from selector.cli.options import INPUTS, KAFKA, REDIS, with_settings
from selector.settings import Settings


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="Address for --port.")
@click.option("--port", type=click.IntRange(1, 65535), help="Serve /healthz and /metrics here.")
@with_settings(*KAFKA, *REDIS, *INPUTS)
def worker(settings: Settings, host: str, port: int | None) -> None:
    """Count events and evaluate experiments. Run as many as you like."""
    import uvloop

    from selector.logs import configure_logs
    from streams.app import run_worker

    configure_logs()
    # `uvloop.run` would wait a minute for a Faust app that was stopped while Kafka was down.
    uvloop.new_event_loop().run_until_complete(run_worker(settings, host, port))
