"""`adpick replay`."""

import asyncio
from pathlib import Path
from typing import TYPE_CHECKING

import click

from selector.cli.options import INPUTS, KAFKA, with_settings
from selector.cli.output import escape_unprintable, json_option, print_json
from selector.cli.tables import column_options, file_type, with_read_options
from selector.errors import Unavailable
from selector.settings import Settings

if TYPE_CHECKING:
    from selector.offline.tables.reader import ReadOptions
    from selector.ops.replay import Replayed

_RESUME = "Run the same command again soon: it sends what is missing, and nothing counts twice."


@click.command()
@click.argument("file", type=file_type)
@click.option("--experiment", required=True, help="Created from the log's arms if it is new.")
@column_options(
    arm="The arm that was shown.",
    click="Whether it was clicked.",
    time="When it was shown.",
    decision_id="What tells one impression from another.",
)
@json_option
@with_read_options
@with_settings(*KAFKA, *INPUTS)
def replay(
    file: Path,
    experiment: str,
    as_json: bool,
    reading: ReadOptions,
    settings: Settings,
) -> None:
    """Publish a click log to Kafka. Each row counts once, also when the log has grown.

    FILE is CSV, JSON Lines, Parquet or a workbook, with one row for each impression.
    """
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from selector.ops import replay as replayer
    from selector.ops.click_log import open_click_log

    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with (
        open_click_log(file, reading) as log,
        Progress(*columns, console=console, disable=not console.is_terminal) as progress,
    ):
        task = progress.add_task("Publishing", total=log.size)
        try:
            done = asyncio.run(
                replayer.replay(log, experiment, settings, lambda n: progress.advance(task, n))
            )
        except Unavailable as error:
            raise Unavailable(f"{error}\n{_RESUME}") from None
        except KeyboardInterrupt:
            raise click.ClickException(f"interrupted. {_RESUME}") from None
    (print_json if as_json else _print)(done)


def _print(done: Replayed) -> None:
    escape_unprintable()
    click.echo(
        f"Published {done.impressions:,} impressions and {done.clicks:,} clicks on {done.arms:,} "
        f"arms to {'the new experiment ' if done.created else ''}{done.experiment!r}."
    )
    if done.duplicate:
        click.echo(
            f"{done.duplicate:,} rows were replayed before. They are duplicates and change no "
            "count, but for any that the earlier replay failed to send."
        )
    if done.late:
        click.echo(
            f"{done.late:,} rows were replayed too long ago to count now: they are not sent "
            "again. If that replay was cut short, replay under a new name for exact counts."
        )
    if done.unrelated:
        click.echo(
            "This log does not begin with one that was replayed before, so all of it is new."
        )
