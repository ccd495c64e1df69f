"""`adpick evaluate`."""

import asyncio
import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from selector.cli.options import INPUTS, KAFKA, with_settings
from selector.cli.output import json_option, print_json
from selector.cli.tables import (
    Between,
    file_type,
    percent,
    print_notes,
    print_table,
    with_read_options,
)
from selector.settings import Settings

if TYPE_CHECKING:
    from selector.offline.evaluate.estimators import ValueEstimate
    from selector.offline.evaluate.policies import Evaluation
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
@click.option("--topics", is_flag=True, help="Read the impression and click topics, not a file.")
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
@click.option("--arm-column", "arm", help="The arm that was shown.  [default: arm]")
@click.option("--click-column", "click", help="Whether it was clicked.  [default: click]")
@click.option(
    "--probability-column", "probability", help="Its chance of being shown.  [default: probability]"
)
@click.option("--value-column", "value", help="ValueEstimate this amount instead of clicks.")
@click.option("--unit-column", "unit", help="The visitor, if visitors return.")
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
    as_json: bool,
    reading: ReadOptions,
    settings: Settings,
    **columns: Any,
) -> None:
    """ValueEstimate what other policies would have earned, from logged probabilities.

    LOG is a CSV file or a workbook with one row for each impression.
    """
    from selector.offline.evaluate import policies as evaluator

    if log and not topics:
        logged = evaluator.read_log(log, evaluator.Headings(**columns), experiment, reading)
    elif topics and experiment and not log and not any(columns.values()):
        from selector.ops.topic_log import read_topic_log

        logged = asyncio.run(read_topic_log(settings, experiment))
    else:
        raise click.UsageError("give either LOG and its columns, or --topics --experiment NAME")
    policies = {f"always {arm}": {arm: 1.0} for arm in arms} | shares
    if uniform or not (policies or logged.targets):
        policies = {"uniform": evaluator.uniform(logged)} | policies
    evaluation = evaluator.evaluate(logged, policies)
    (print_json if as_json else _print)(evaluation)
    print_notes(evaluation.notes)


def _print(evaluation: Evaluation) -> None:
    def shown(estimate: ValueEstimate) -> str:
        figure = percent if evaluation.reward == "click" else "{:,.5g}".format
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
