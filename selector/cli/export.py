"""`adpick export`."""

import asyncio
import contextlib
import tempfile
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from selector.cli.arguments import complete_experiment, moment
from selector.cli.options import INPUTS, KAFKA, with_settings
from selector.cli.output import json_option, print_json
from selector.events.schema import epoch_ms
from selector.settings import Settings

if TYPE_CHECKING:
    from streams.export.run import Exported


def _seconds(text: str) -> float:
    return epoch_ms(moment(text)) / 1000


@click.command()
@click.argument("name", shell_complete=complete_experiment)
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="A .parquet, .csv or .jsonl file.",
)
@click.option(
    "--from", "start", type=_seconds, metavar="TIME", help="Such as 2027-01-02T14:00Z, or 1d (ago)."
)
@click.option("--to", "end", type=_seconds, metavar="TIME", help="Up to, but not at, this time.")
@json_option
@with_settings(*KAFKA, *INPUTS)
def export(
    settings: Settings,
    name: str,
    output: Path,
    start: float | None,
    end: float | None,
    as_json: bool,
) -> None:
    """Write an experiment's joined log: a row for each impression that counted."""
    from streams.export.run import export

    if start is not None and end is not None and start >= end:
        raise click.UsageError("--from must be before --to")
    result = asyncio.run(export(settings, name, output, start, end))
    if as_json:
        print_json(result)
    else:
        click.echo(f"Wrote {result.impressions:,} impressions and {result.clicks:,} clicks.")
    _tell_gaps(result)


@contextlib.contextmanager
def exported_log(settings: Settings, name: str) -> Iterator[Path]:
    """The whole log, in a temporary file."""
    from streams.export.run import export

    with tempfile.TemporaryDirectory() as folder:
        _tell_gaps(asyncio.run(export(settings, name, path := Path(folder, "topics.parquet"))))
        yield path


def _tell_gaps(result: Exported) -> None:
    if result.complete_from:
        since = datetime.fromtimestamp(result.complete_from, UTC).isoformat(timespec="seconds")
        note = f"Kafka no longer holds the blocks from before {since}, so the log omits them."
        click.echo(note, err=True)
    if result.missing:
        click.echo(
            f"{result.missing:,} impressions are left out: their records are no longer on the "
            "input topics, or the mapping is not the worker's.",
            err=True,
        )
