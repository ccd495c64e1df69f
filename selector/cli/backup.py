"""`adpick backup` and `adpick restore`."""

import asyncio
from datetime import UTC, datetime
from pathlib import Path

import click

from selector.cli.options import INPUTS, KAFKA, REDIS, with_settings
from selector.cli.output import json_option, print_json
from selector.settings import Settings


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@json_option
@with_settings(*KAFKA, *REDIS, *INPUTS)
def backup(settings: Settings, file: Path, as_json: bool) -> None:
    """Save definitions, templates, verdicts, history and counts to FILE. Nothing has to stop."""
    from selector.ops.backup.backup import back_up

    saved = asyncio.run(back_up(settings, file))
    experiments, templates = len(saved.experiments), saved.templates
    if as_json:
        figures = {"events": saved.events, "counted_to": saved.counted_to}
        print_json({"experiments": experiments, "templates": templates} | figures)
        return
    click.echo(
        f"Saved {experiments:,} experiments, {templates:,} templates and the counts of "
        f"{saved.events:,} events, up to {_time(saved.counted_to)}."
    )


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--all", "everything", is_flag=True, help="Also the shards that Redis still holds.")
@json_option
@with_settings(*KAFKA, *REDIS, *INPUTS)
def restore(settings: Settings, file: Path, everything: bool, as_json: bool) -> None:
    """Put back from the backup FILE what Redis, or Redis and Kafka, have lost.

    If Kafka was lost, stop the workers and servers first.
    """
    from selector.ops.backup.restore import restore

    done = asyncio.run(restore(settings, file, everything))
    if as_json:
        print_json(done)
    elif not done.shards:
        click.echo("Redis holds every shard, so there is nothing to restore. --all replaces them.")
    else:
        since = (
            "Kafka holds every event since, and the workers will count them."
            if done.complete
            else "Later events count only if Kafka still holds them, or they are sent again."
        )
        click.echo(
            f"Restored {len(done.shards)} shards, with counts up to {_time(done.counted_to)}, for "
            f"{done.experiments:,} experiments and {done.templates:,} templates. {since}"
        )


def _time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")
