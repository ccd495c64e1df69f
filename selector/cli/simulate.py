"""`adpick simulate`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from selector.cli.output import json_option, print_json
from selector.cli.tables import Between, column_options, file_type, print_table, with_read_options

if TYPE_CHECKING:
    from selector.offline.simulate.runs import Result, Summary
    from selector.offline.simulate.scenario import Scenario
    from selector.offline.tables.reader import ReadOptions

SCENARIO_NAMES = (
    *("click-models", "close", "cycle", "cycle-from-peak", "halving", "slow-clicks", "late-arm"),
    *("banner", "repeat-visitors", "two-identical", "four-identical", "fading"),
    *("targeting", "targeting-mirror", "lists", "pins", "observed", "swing", "novelty", "collapse"),
    *("steady-week", "bots", "burst", "revenue", "identical-revenue", "five-ads", "many-arms"),
    *("heavy-tail", "purchases", "late-purchases", "harmless", "doubled-hides", "retrains"),
    *("bernoulli", "gaussian"),
)
CONTEXT_SCENARIO_NAMES = (
    *("segments", "no-segments", "value-segments", "value-no-segments", "thirty-actions"),
)
CONTEXT_POLICY_NAMES = ("no-context", "told-delay", "greedy")
POLICY_NAMES = (
    *("adpick", "bootstrap", "beta", "gaussian", "epsilon-greedy", "ucb1", "even"),
    *("told-level", "delay-corrected"),
)

_RATE = Between(0, 1)
_POSITIVE = Between(0, 1e12, min_open=True)
_AMOUNT = Between(0, 1e12)
_COUNT = click.IntRange(1, 10**12)


class Numbers(click.ParamType):
    """Numbers with commas between them: one of each kind given, or any number of a single kind."""

    name = "numbers"

    def __init__(self, *kinds: click.ParamType) -> None:
        self._kinds = kinds

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        parts = value.split(",")
        kinds = self._kinds * len(parts) if len(self._kinds) == 1 else self._kinds
        if len(parts) != len(kinds):
            self.fail(f"give {len(kinds)} numbers with commas between them", param, ctx)
        return tuple(kind(part, param, ctx) for kind, part in zip(kinds, parts, strict=True))


@click.command()
@click.option(
    "--scenario",
    type=click.Choice(SCENARIO_NAMES + CONTEXT_SCENARIO_NAMES),
    help="Start from a ready-made scenario or testbed. Other flags change it.",
)
@click.option(
    "--ctr",
    type=Numbers(_RATE),
    metavar="RATE,...",
    help="The arms' true click rates.  [default: 0.005,0.007,0.009,0.011]",
)
@click.option(
    "--arms-from",
    type=file_type,
    help="A table of test_id, arm, impressions, clicks, whose rates are taken as true.",
)
@click.option(
    "--policy",
    "policies",
    type=click.Choice(POLICY_NAMES + CONTEXT_POLICY_NAMES),
    multiple=True,
    help="adpick is the service, the others are from the textbook. Repeatable.  [default: all]",
)
@click.option("--impressions", type=_COUNT, help="In each run.  [default: 100000]")
@click.option("--batch", type=_COUNT, help="Impressions between updates.  [default: 500]")
@click.option(
    "--runs",
    type=click.IntRange(1, 1_000_000),
    help="Of each test.  [default: 200; 1 with --arms-from; 5 with context]",
)
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
@click.option(
    "--stop/--no-stop", default=None, help="Whether a verdict ends a run.  [default: stop]"
)
@click.option(
    "--cycle",
    type=Numbers(Between(-1, 1), _POSITIVE),
    metavar="AMPLITUDE,PERIOD",
    help="Multiply all rates by 1 - AMPLITUDE * cos(2 pi t / PERIOD), t in impressions.",
)
@click.option(
    "--shift",
    type=Numbers(_AMOUNT, _AMOUNT),
    metavar="FACTOR,AT",
    help="Multiply all rates from that impression on.",
)
@click.option(
    "--fade",
    type=Numbers(_AMOUNT, _AMOUNT, _AMOUNT),
    metavar="FACTOR,FROM,TO",
    help="Take the best arm's rate to FACTOR times itself between those impressions.",
)
@click.option("--late", type=click.IntRange(0), help="The impression at which the last arm joins.")
@click.option(
    "--inherit", type=_RATE, help="In `retrains`, the weight with which each version inherits."
)
@click.option(
    "--rate", "requests_per_s", type=Between(0.001, 1e9), help="Requests a second.  [default: 100]"
)
@click.option(
    "--delay",
    "delays_s",
    type=Numbers(_AMOUNT),
    metavar="SECONDS,...",
    help="The mean delay of a click: one for all arms, or one each.",
)
@click.option(
    "--click-window",
    "click_window_s",
    type=_POSITIVE,
    help="Seconds.  [default: 5 times the longest delay]",
)
@click.option("--visits", type=_COUNT, help="Impressions of each visitor.  [default: 1]")
@click.option(
    "--habit",
    type=Between(0.001, 1000),
    help="How alike repeat visitors' click rates are: a Beta shape.  [default: 0.1]",
)
@click.option("--epsilon", type=_RATE, help="Of epsilon-greedy.  [default: 500 K / impressions]")
@click.option("--prior-mean", type=Between(-1e6, 1e6), help="Of the gaussian policy.  [default: 0]")
@click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="NAME=VALUE",
    help="An experiment setting, as in a TOML file: exploration=0.7, half_life_s=600. Repeatable.",
)
@click.option(
    "--plot",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Draw regret, reward and traffic share to a .png, .svg or .pdf file.",
)
@json_option
@column_options(
    test_id="The test of a row.",
    arm="Its arm.",
    impressions="How often it was shown.",
    clicks="How often it was clicked.",
)
@with_read_options
def simulate(
    policies: tuple[str, ...],
    runs: int | None,
    seed: int,
    plot: Path | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Try the service's bandit beside textbook policies on simulated traffic."""

    if flags["scenario"] in CONTEXT_SCENARIO_NAMES:
        results, stop = _play_with_context(policies, runs or 5, seed, **flags), False
    else:
        scenario, runs = _scenario(**flags), runs or (1 if flags["arms_from"] else 200)
        results, stop = _play(scenario, policies, runs, seed), scenario.stop
    if as_json:
        print_json({"policies": [result.summary for result in results]})
    else:
        rows = [_row(result.summary, stop) for result in results]
        columns = dict.fromkeys((name for row in rows for name in row), "-")
        print_table(columns | row for row in rows)
        if outcomes := [row for result in results for row in _outcome_rows(result.summary)]:
            print_table(outcomes)
    if plot:
        from selector.offline.simulate.plot import draw

        draw(results, plot)


def _scenario(
    scenario: str | None,
    ctr: tuple[float, ...] | None,
    arms_from: Path | None,
    settings: tuple[str, ...],
    reading: ReadOptions,
    **changes: Any,
) -> Scenario:
    from selector.offline.simulate import choices
    from selector.offline.simulate.catalogue import SCENARIOS
    from selector.offline.simulate.scenario import Scenario

    if ctr and arms_from:
        raise click.UsageError("give --ctr or --arms-from, not both")
    base = SCENARIOS[scenario] if scenario else Scenario()
    if base.testbed and (ctr or arms_from):
        raise click.UsageError("a testbed draws its own arms")
    if ctr or arms_from:
        changes["tests"] = choices.read_tests(arms_from, reading) if arms_from else (ctr,)
    changes["rules"] = choices.with_settings(base.rules, settings)
    given = {name: value for name, value in changes.items() if value is not None}
    return choices.checked(replace(base, **given), base)


def _play(scenario: Scenario, asked: Sequence[str], runs: int, seed: int) -> list[Result]:
    from selector.offline.simulate.choices import policies_for
    from selector.offline.simulate.trials import simulate

    total = scenario.impressions * runs * len(scenario.tests)
    play = partial(simulate, scenario, runs=runs, seed=seed)
    return _with_progress(play, policies_for(scenario, asked), total)


def _play_with_context(
    asked: Sequence[str], runs: int, seed: int, scenario: str, settings: Sequence[str], **flags: Any
) -> list[Result]:
    from selector.offline.simulate.contextual.players import PLAYERS
    from selector.offline.simulate.contextual.runs import Study

    # With context nothing stops, and no table is read.
    given = {name: flags[name] for name in flags.keys() - {"stop", "reading"}}
    study = Study(scenario, {n: value for n, value in given.items() if value is not None}, settings)
    world = study.check(asked)
    policies = asked or [name for name in PLAYERS if name != "told-delay" or any(world.delays_s)]
    total = world.impressions * runs
    return _with_progress(partial(study.simulate, runs=runs, seed=seed), policies, total)


def _with_progress(
    play: Callable[..., Result], policies: Sequence[str], total: int
) -> list[Result]:
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        tasks = {policy: progress.add_task(policy, total=total) for policy in policies}
        return [
            play(policy, advance=partial(progress.advance, task)) for policy, task in tasks.items()
        ]


def _row(summary: Summary, stop: bool) -> dict[str, str]:
    row = {
        "policy": summary.name,
        "regret": f"{summary.regret:,.1f}",
        "regret p95": f"{summary.regret_p95:,.1f}",
        "final reward": f"{summary.final_reward:.4g}",
        "on best arm": f"{summary.final_best_share:.1%}",
    }
    if stop:
        row["stopped"] = f"{summary.stopped:.1%}"
        row["wrong winner"] = f"{summary.wrong_winner:.1%}"
        row["median stop"] = f"{summary.median_stop:,.0f}" if summary.median_stop else "-"
        row["in days"] = f"{summary.median_stop_days:.2g}" if summary.median_stop_days else "-"
    if summary.reopenings:
        row["reopenings"] = f"{summary.reopenings:.2f}"
    if summary.breached:
        row["breached"] = f"{summary.breached:.1%}"
    if summary.wrong_segments is not None:
        row["sure segments wrong"] = f"{summary.wrong_segments:.1%}"
    if summary.coverage is not None:
        row["95% intervals cover"] = f"{summary.coverage:.1%}"
    return row


def _outcome_rows(summary: Summary) -> list[dict[str, str]]:
    """The service's report at the end, averaged over the runs."""
    return [
        {
            "outcome": name,
            "arm": str(arm),
            "events": f"{each.events:,}",
            "per impression": f"{each.rate:.3g}",
            "95% interval": "{:.3g} to {:.3g}".format(*each.interval),
            "still to come": f"{each.to_come:.0%}",
        }
        for name, arms in summary.outcomes.items()
        for arm, each in enumerate(arms)
    ]
