"""`adpick doctor`."""

import asyncio
import functools
import logging

import click
from rich.console import Console
from rich.table import Table
from rich.text import Text

from selector.cli.options import INPUTS, KAFKA, REDIS, with_settings
from selector.cli.output import json_option, print_json
from selector.ops.doctor.findings import Finding
from selector.settings import Settings

_STYLES = {"ok": "green", "warn": "yellow", "fail": "bold red"}


@click.command()
@click.option(
    "--sample",
    type=click.IntRange(min=1),
    metavar="N",
    help="Also read the last N records of each input partition, and print parse and join rates.",
)
@json_option
@with_settings(*KAFKA, *REDIS, *INPUTS)
def doctor(settings: Settings, sample: int | None, as_json: bool) -> None:
    """Check Kafka and Redis, and say how to fix what is wrong.

    It writes nothing. The exit code is 1 if a check fails; warnings do not change it.
    """
    from selector.ops.doctor.examination import examine
    from streams.sample import sample_inputs

    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)  # The findings say it once.
    take_sample = functools.partial(sample_inputs, settings, sample) if sample else None
    examination = asyncio.run(examine(settings, take_sample))
    if as_json:
        print_json(examination)
    else:
        _print(examination.checks)
    raise SystemExit(0 if examination.ok else 1)


def _print(findings: list[Finding]) -> None:
    table = Table.grid(padding=(0, 2))
    table.add_column(no_wrap=True)
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    for found in findings:
        table.add_row(Text(found.status, _STYLES[found.status]), found.check, Text(found.detail))
        if found.fix:
            table.add_row("", "", Text(f"Fix: {found.fix}", "cyan"))
    Console().print(table)
