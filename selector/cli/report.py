"""`adpick report`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from selector.cli.output import change, json_option, print_json
from selector.cli.tables import column_options, file_type, percent, print_table, with_read_options

if TYPE_CHECKING:
    from selector.offline.compare.totals import Comparison
    from selector.offline.tables.reader import ReadOptions

_SHOWN_PAIRS = 15


@click.command()
@click.argument("file", type=file_type)
@json_option
@click.option(
    "--plot",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Draw the posteriors to this .png, .svg or .pdf file.",
)
@column_options(
    arm="What is compared.",
    impressions="How often it was shown.",
    clicks="How often it was clicked.",
    test_id="The test that a row belongs to.",
)
@with_read_options
def report(file: Path, as_json: bool, plot: Path | None, reading: ReadOptions) -> None:
    """Compare arms from a table of their totals.

    FILE is a table with the columns arm, impressions and clicks.
    """
    from selector.offline.compare.totals import compare, read_totals

    comparison = compare(read_totals(file, reading))
    if plot:
        from selector.offline.compare.plot import plot_posteriors

        plot_posteriors(comparison, plot)
    if as_json:
        print_json(comparison)
    else:
        _print(comparison)


def _print(comparison: Comparison) -> None:
    print_table(
        {
            "arm": arm.name,
            "impressions": f"{arm.impressions:,}",
            "clicks": f"{arm.clicks:,}",
            "CTR": percent(arm.ctr),
            "posterior mean": percent(arm.posterior.mean),
            "95% interval": " to ".join(map(percent, arm.interval)),
            "pbest": f"{arm.pbest:.2%}",
            "expected loss": _points(arm.expected_loss),
        }
        for arm in comparison.arms
        if arm.posterior
    )
    print_table(
        {
            "arm > other": f"{pair.arm} > {pair.against}",
            "probability": f"{pair.probability:.2%}",
            "lift": change(pair.lift),
            "95% interval": " to ".join(change(end, 0) for end in pair.lift_interval),
            "loss choosing arm": _points(pair.expected_loss),
            "loss choosing other": _points(pair.expected_loss_against),
        }
        for pair in comparison.pairs[:_SHOWN_PAIRS]
    )
    if (more := len(comparison.pairs) - _SHOWN_PAIRS) > 0:
        click.echo(f"--json has {more} more pairs.")
    click.echo(
        f"Losses are in points of CTR. The leader is {comparison.leader!r}.\n"
        f"Value remaining: it is 95% likely that no arm beats it by over "
        f"{comparison.value_remaining:.1%}."
    )


def _points(rate: float) -> str:
    return f"{rate * 100:.3f}"
