"""`adpick replay`."""

import asyncio
from pathlib import Path
from typing import TYPE_CHECKING

import click

from selector.cli.options import INPUTS, KAFKA, with_settings
from selector.cli.output import json_option, print_json
from selector.cli.tables import file_type, with_read_options
from selector.errors import Unavailable
from selector.settings import Settings

if TYPE_CHECKING:
    from selector.offline.tables.reader import ReadOptions
    from selector.ops.replay import Replayed

_RESUME = "Run the same command again soon: it sends what is missing, and nothing counts twice."


@click.command()
@click.argument("file", type=file_type)
@click.option("--experiment", required=True, help="Created from the log's arms if it is new.")
@click.option("--arm-column", help="The arm that was shown.  [default: arm]")
@click.option("--click-column", help="Whether it was clicked.  [default: click]")
@json_option
@with_read_options
@with_settings(*KAFKA, *INPUTS)
def replay(
    file: Path,
    experiment: str,
    arm_column: str | None,
    click_column: str | None,
    as_json: bool,
    reading: ReadOptions,
    settings: Settings,
) -> None:
    """Publish a click log to Kafka. It counts once, however often it is replayed.

    FILE is a CSV file or a workbook with one row for each impression.
    """
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from selector.ops import replay as replayer

    log = replayer.read_click_log(file, arm_column, click_column, reading)
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, disable=not console.is_terminal) as progress:
        task = progress.add_task("Publishing", total=len(log.clicked))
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
            f"{done.late:,} rows were replayed too long ago to count now: they are late and change "
            "no count. If that replay was cut short, replay under a new name for exact counts."
        )
