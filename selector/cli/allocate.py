"""`adpick allocate`."""

import csv
import io
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from selector.cli.output import json_option, print_json
from selector.cli.tables import (
    Between,
    column_options,
    file_type,
    print_notes,
    print_table,
    with_read_options,
)
from selector.offline.printable import printable

if TYPE_CHECKING:
    from selector.offline.budget.allocate import Allocation, Channel
    from selector.offline.tables.reader import ReadOptions

_POSITIVE = Between(1e-12, 1e15)
_FRACTION = Between(0, 1)


@click.command(context_settings={"show_default": True})
@click.argument("file", type=file_type)
@click.option(
    "--prior-rate",
    type=_POSITIVE,
    show_default="the pooled rate",
    help="Conversions expected per 1,000 of spend, before any data.",
)
@click.option(
    "--floor",
    type=_FRACTION,
    show_default="0.05, less above ten channels",
    help="The least share of any channel.",
)
@click.option(
    "--window-days",
    type=click.IntRange(0, 100_000),
    default=30,
    help="Of dated rows, use only the last so many days; 0 uses all.",
)
@click.option("--max-value", type=_POSITIVE, help="The most that one conversion counts for.")
@click.option("--max-cpa", type=_POSITIVE, help="The highest acceptable cost per acquisition.")
@click.option("--max-move", type=_FRACTION, default=0.2, help="The largest move of a budget.")
@click.option("--min-move", type=_FRACTION, default=0.05, help="Smaller moves are skipped.")
@click.option(
    "--new-share",
    type=_FRACTION,
    default=0.05,
    help="What a campaign with under seven days of data keeps of the total.",
)
@click.option(
    "--elasticity",
    type=Between(0.05, 0.95),
    default=0.7,
    help="Outcome grows as spend to this power.",
)
@click.option("--seed", type=click.IntRange(0), default=0, help="Of the posterior draws.")
@json_option
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@click.option(
    "--dates",
    type=click.Choice(["day-first", "month-first"]),
    help="How to read 01/02/2026, where the file's other dates do not show it.",
)
@column_options(
    channel="What gets a share.",
    spend="What it cost.",
    conversions="What it brought.",
    value="The conversions' total value.",
    budget="Its daily budget.",
    impressions="How often it was shown.",
    date="The day of a row.",
    days="The days that a row covers.",
    status="Whether it is running or paused.",
    budget_type="Whether its budget is daily.",
    result_type="What its conversions are.",
    currency="Of its amounts.",
)
@with_read_options
def allocate(
    file: Path,
    window_days: int,
    max_value: float | None,
    as_json: bool,
    as_csv: bool,
    reading: ReadOptions,
    **asked: Any,
) -> None:
    """Split a budget over channels, and propose new daily budgets.

    FILE is a table with the columns channel, spend and conversions, and perhaps
    value, budget (daily), impressions, and date or days.
    """
    from selector.offline.budget import allocate as allocator
    from selector.offline.budget.channels import read_channels
    from selector.offline.budget.constraints import Guardrails

    if as_json and as_csv:
        raise click.UsageError("choose one of --json and --csv")
    rails = Guardrails(**{name: asked.pop(name) for name in Guardrails.__dataclass_fields__})
    channels = read_channels(file, reading, window_days, max_value)
    allocation = allocator.allocate(channels, allocator.BudgetOptions(rails=rails, **asked))
    (print_json if as_json else _print_csv if as_csv else _print)(allocation)
    print_notes(allocation.notes)


def _print(allocation: Allocation) -> None:
    print_table(
        {
            "channel": channel.name,
            "spend": f"{channel.spend:,.0f}",
            "conversions": f"{channel.conversions:,.10g}",
            "value": f"{channel.value:,.0f}",
            "pbest by count": f"{channel.pbest_by_count:.1%}",
            "pbest": f"{channel.pbest:.1%}",
            "share": f"{channel.share:.1%}",
        }
        for channel in allocation.channels
    )
    if allocation.channels[0].reasons is not None:
        print_table(_proposal(channel, allocation.outcome) for channel in allocation.channels)
        for channel in allocation.channels:
            click.echo(f"{channel.name!r}: {' '.join(channel.reasons or ())}")


def _proposal(channel: Channel, outcome: str) -> dict[str, str]:
    return {
        "channel": channel.name,
        "budget": f"{channel.budget:,.2f}",
        "proposed": f"{channel.proposed:,.2f}",
        "target": f"{channel.target:,.0f}",
        f"{outcome} a day": f"{channel.expected_outcome:,.2f}",
        "marginal return": f"{channel.marginal_return:.3g}",
        "of the rest": f"{channel.marginal_return_of_rest:.3g}",
        "more helps": f"{channel.chance_more_helps:.0%}",
    }


def _print_csv(allocation: Allocation) -> None:
    rows = msgspec.to_builtins(allocation.channels)
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(rows[0])
    writer.writerows(map(_cell, row.values()) for row in rows)
    click.echo(text.getvalue().encode(), nl=False)


def _cell(value: Any) -> Any:
    if isinstance(value, list):
        return " ".join(value)
    if isinstance(value, str):  # A spreadsheet would run a cell that starts like a formula.
        text = printable(value).strip()
        return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text
    return round(value, 6)
