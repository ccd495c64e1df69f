"""`adpick evaluate`."""

import asyncio
import math
from pathlib import Path
from typing import TYPE_CHECKING

import click

from selector.cli.options import INPUTS, KAFKA, with_settings
from selector.cli.output import json_option, print_json
from selector.cli.tables import (
    Between,
    column_options,
    file_type,
    percent,
    print_notes,
    print_table,
    with_read_options,
)
from selector.errors import AdpickError
from selector.offline.printable import printable
from selector.settings import Settings

if TYPE_CHECKING:
    from selector.offline.evaluate.estimators import ValueEstimate
    from selector.offline.evaluate.policies import Evaluation, Policies
    from selector.offline.tables.reader import ReadOptions


def _parse_shares(
    context: click.Context, option: click.Parameter, texts: tuple[str, ...]
) -> dict[str, dict[str, float]]:
    policies = {}
    for text in texts:
        parts = [part.rpartition("=") for part in text.split(",")]
        shares = {arm.strip(): Between(0, 1)(share, option, context) for arm, _, share in parts}
        if len(shares) < len(parts) or not math.isclose(sum(shares.values()), 1, abs_tol=0.011):
            raise click.BadParameter(
                "name each arm once, with shares that add up to 1: a=0.8,b=0.2"
            )
        policies[text] = {arm: share / sum(shares.values()) for arm, share in shares.items()}
    return policies


@click.command()
@click.argument("log", type=file_type, required=False)
@click.option("--topics", is_flag=True, help="Read the log from Kafka, as `export` does.")
@click.option("--experiment", help="Which experiment, of the topics or of a log with several.")
@click.option("--uniform", is_flag=True, help="Value an even split over the log's arms (default).")
@click.option("--arm", "arms", multiple=True, help="Value always showing this arm.")
@click.option(
    "--shares", multiple=True, callback=_parse_shares, help="Value fixed shares: a=0.8,b=0.2."
)
@click.option(
    "--target-column",
    "targets",
    multiple=True,
    help="Value the policy whose chance of showing each row's arm is in this column.",
)
@click.option("--reward", help="The outcome to lead with.  [default: click, or a --value-column]")
@column_options(
    arm="The arm that was shown.",
    click="Whether it was clicked.",
    probability="Its chance of being shown.",
    value="An amount to estimate, such as revenue.",
    unit="The visitor, if visitors return.",
    experiment="The experiment that a row belongs to.",
    currency="Of the amounts.",
)
@json_option
@with_read_options
@with_settings(*KAFKA, *INPUTS)
def evaluate(
    log: Path | None,
    topics: bool,
    experiment: str | None,
    uniform: bool,
    arms: tuple[str, ...],
    shares: dict[str, dict[str, float]],
    targets: tuple[str, ...],
    reward: str | None,
    as_json: bool,
    reading: ReadOptions,
    settings: Settings,
) -> None:
    """Estimate what other policies would have earned, from logged probabilities.

    LOG is CSV, JSON Lines, Parquet or a workbook, with one row for each impression.
    """
    from selector.offline.evaluate import policies
    from selector.offline.evaluate.log import read_batches

    shares = {f"always {arm}": {arm: 1.0} for arm in arms} | shares
    asked = policies.Policies(uniform or not (shares or targets), shares)
    if log and not topics:
        reward = reward or ("value" if reading.headings.get("value") else "click")
        batches = read_batches(log, targets, experiment, reading)
        evaluation = policies.evaluate(batches, asked, reward)
    elif topics and experiment and not (log or targets or reading.headings):
        evaluation = _evaluate_topics(settings, experiment, asked, reward)
    else:
        raise click.UsageError("give either LOG and its columns, or --topics --experiment NAME")
    (print_json if as_json else _print)(evaluation)
    print_notes(evaluation.notes)


def _evaluate_topics(
    settings: Settings, name: str, asked: Policies, reward: str | None
) -> Evaluation:
    from pyarrow.parquet import read_metadata

    from selector.cli.export import exported_log
    from selector.offline.evaluate.log import read_batches
    from selector.offline.evaluate.policies import evaluate
    from selector.offline.tables.reader import ReadOptions

    with exported_log(settings, name) as log:
        if not read_metadata(log).num_rows:
            raise AdpickError(f"the topics hold no impression of {name!r}")
        batches = read_batches(log, (), None, ReadOptions())
        return evaluate(batches, asked, reward or asyncio.run(_own_reward(settings, name)))


async def _own_reward(settings: Settings, name: str) -> str:
    from selector.kafka.control import ControlLog

    async with ControlLog(settings) as control:
        return control.experiments[name].options.reward


def _print(evaluation: Evaluation) -> None:
    def shown(estimate: ValueEstimate, outcome: str = evaluation.reward) -> str:
        figure = percent if outcome == "click" else "{:,.5g}".format
        return f"{figure(estimate.value)} ({' to '.join(map(figure, estimate.interval))})"

    click.echo(
        f"{evaluation.impressions:,} impressions of {evaluation.arms} arms earned "
        f"{shown(evaluation.logged)} as logged. Intervals are 95%.\n"
    )
    print_table(
        {
            "policy": policy.name,
            "IPS": shown(policy.ips),
            "self-normalised": shown(policy.snips),
            "effective size": f"{policy.effective_sample_size:,.0f}",
        }
        for policy in evaluation.policies
    )
    for name, logged in evaluation.outcomes.items():
        if name != evaluation.reward:
            heading = f"{printable(name)} per impression"
            rows = [{heading: "as logged", "IPS": shown(logged, name), "self-normalised": ""}]
            for policy in evaluation.policies:
                value = policy.outcomes[name]
                cells = policy.name, shown(value.ips, name), shown(value.snips, name)
                rows.append(dict(zip(rows[0], cells, strict=True)))
            print_table(rows)
