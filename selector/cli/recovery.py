"""`adpick rebuild` and `adpick redrive`."""

import asyncio
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import click

from selector.cli.options import INPUTS, KAFKA, REDIS, with_settings
from selector.cli.output import json_option, print_json
from selector.settings import Settings

if TYPE_CHECKING:
    from streams.recovery.rebuild import Rebuilt


@click.command()
@click.option("--all", "everything", is_flag=True, help="Also the shards that Redis still holds.")
@click.option("--force", is_flag=True, help="All shards, even if that discards counts.")
@json_option
@with_settings(*KAFKA, *REDIS, *INPUTS)
def rebuild(settings: Settings, everything: bool, force: bool, as_json: bool) -> None:
    """Restore a wiped Redis from Kafka. Workers and servers can stay up."""
    from rich.console import Console
    from rich.progress import Progress

    from streams.recovery.rebuild import rebuild

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("Counting blocks", total=None)

        def show(done: int, total: int) -> None:
            progress.update(task, completed=done, total=total)

        result = asyncio.run(rebuild(settings, everything, force, show))
    if as_json:
        print_json(result)
    else:
        click.echo(_describe(result))


@click.command()
@click.option("--dry-run", is_flag=True, help="Only say what would be submitted.")
@json_option
@with_settings(*KAFKA, *INPUTS)
def redrive(settings: Settings, dry_run: bool, as_json: bool) -> None:
    """Count the dead letters whose cause is fixed. Running it again counts nothing twice."""
    from streams.recovery.redrive import Redrive

    result = asyncio.run(Redrive(settings, dry_run).run())
    if as_json:
        print_json(result)
        return
    click.echo(
        f"{'Would submit' if dry_run else 'Submitted'} {result.impressions:,} impressions, "
        f"{result.clicks:,} clicks and {result.outcomes:,} outcomes. Any that an earlier redrive "
        "counted are duplicates."
    )
    for reason, count in result.left.items():
        click.echo(f"Left {count:,}: {reason}")


def _describe(result: Rebuilt) -> str:
    if not result.shards:
        return "Redis holds every shard, so there is nothing to rebuild. --all recounts them."
    restored = (
        f"Restored {result.experiments:,} experiments with their verdicts, and "
        f"{len(result.shards)} shards from {result.events:,} events."
    )
    if not result.partial:
        return f"{restored} The counts are complete."
    since = "now"
    if result.complete_from:
        since = datetime.fromtimestamp(result.complete_from, UTC).isoformat(timespec="seconds")
    return (
        f"{restored} The counts are PARTIAL: Kafka's retention has dropped the oldest blocks, so "
        f"events from before {since} are missing."
    )
