"""`adpick serve`."""

import json
from pathlib import Path
from typing import Any

import click

from selector.cli.options import INPUTS, KAFKA, REDIS, TOKENS, with_settings
from selector.errors import AdpickError
from selector.settings import Settings

# The topics, mappings, filters and registry decide where POST /v1/events publishes.
_TOPICS = [name for name in INPUTS if name not in ("start_from", "grace_s")]
_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command(context_settings={"show_default": True})
@click.option("--host", default="127.0.0.1", help="Any but loopback needs tokens.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, help="0 takes a free port.")
@click.option("--grpc-port", type=click.IntRange(1, 65535), help="Also serve select over gRPC.")
@click.option("--workers", type=click.IntRange(1, 256), default=1, help="Processes; one a core.")
@click.option(
    "--snapshot-file",
    type=_FILE,
    help="Keep a copy of the snapshot here, to serve from when starting while Redis is down.",
)
@click.option("--ready-file", type=_FILE, help='Write {"http": URL} here once the port is open.')
@with_settings(*KAFKA, *REDIS, *_TOPICS, *TOKENS)
def serve(settings: Settings, ready_file: Path | None, **flags: Any) -> None:
    """Serve select, the admin API and the dashboard."""
    from selector.api.components import ServeOptions
    from selector.api.http import server
    from selector.files import write_atomically

    options = ServeOptions(**flags)
    for path in (options.snapshot_file, ready_file):
        if path and not path.parent.is_dir():
            raise AdpickError(f"cannot write {path}: its folder does not exist")

    def announce(url: str) -> None:
        click.echo(f"Serving on {url}")
        if ready_file:
            write_atomically(ready_file, json.dumps({"http": url}).encode())

    server.serve(settings, options, announce)
