"""The table of docs/method.md: verdicts and regret in each scenario, against their targets.

python -m benchmarks.verdicts [--runs N] [--seed S] [--upworthy FILE]
"""

import functools
import math
import sys
from dataclasses import replace
from pathlib import Path

import click

from selector.bandit.rules import Rules
from selector.offline.simulate.catalogue import SCENARIOS
from selector.offline.simulate.choices import read_tests
from selector.offline.simulate.scenario import Scenario
from selector.offline.simulate.trials import simulate
from selector.offline.tables.reader import ReadOptions


class Table:
    def __init__(self, runs, seed):
        self.runs, self.seed, self.missed = runs, seed, False
        print("| scenario | measure | adpick | Beta | target |\n|---|---|---|---|---|")

    def play(self, scenario, policy):
        return _play(scenario, policy, math.ceil(self.runs / len(scenario.tests)), self.seed)

    def row(self, name, measure, ours, theirs, target, met):
        self.missed |= not met
        cells = (name, measure, ours, theirs, target if met else f"{target}: **missed**")
        print("|", " | ".join(cells), "|", flush=True)

    def share(self, name, measure, *, most=1, least=0, **changes):
        scenario = replace(SCENARIOS[name], **changes)
        ours = getattr(self.play(scenario, "adpick"), measure)
        ours_alone = measure == "lift_established"
        theirs = "" if ours_alone else f"{getattr(self.play(scenario, 'beta'), measure):.1%}"
        target = f"≥ {least:.0%}" if least else f"≤ {most:.0%}"
        self.row(name, measure, f"{ours:.1%}", theirs, target, least <= ours <= most)

    def ratio(self, name, measure, scenario, most, rival=None):
        ours = getattr(self.play(scenario, "adpick"), measure)
        theirs = getattr(self.play(rival or scenario, "beta"), measure)
        figures = f"{ours:,.0f} ({ours / theirs:.2f}×)", f"{theirs:,.0f}"
        self.row(name, measure, *figures, f"≤ {most}×", ours <= most * theirs)

    def regret(self, name, most):
        self.ratio(name, "regret", replace(SCENARIOS[name], stop=False), most)


@functools.cache
def _play(scenario, policy, runs, seed):
    return simulate(scenario, policy, runs, seed).summary


def synthetic(table):
    table.share("click-models", "wrong_winner", most=0.03)
    table.ratio("click-models", "median_stop", SCENARIOS["click-models"], 2)
    for name in ("close", "cycle", "cycle-from-peak"):
        table.share(name, "wrong_winner", most=0.05)
        table.share(name, "stopped", least=0.4)
    for name in ("cycle", "cycle-from-peak"):
        table.regret(name, 0.9)
    for name in ("halving", "slow-clicks", "late-arm", "banner"):
        table.share(name, "wrong_winner", most=0.05)
    table.share("late-arm", "final_best_share", least=0.9)
    table.share("repeat-visitors", "coverage", least=0.92)
    for name in ("two-identical", "four-identical"):
        table.share(name, "stopped", least=0.5)
        table.share(name, "lift_established", most=0.1, stop=False)
    table.regret("fading", 0.5)


def upworthy(table, path):
    plain = Scenario(read_tests(path, ReadOptions()), stop=False)
    table.ratio("Upworthy", "regret", plain, 1)
    table.ratio(
        "Upworthy, Beta in batches of 20,000", "regret", plain, 0.6, replace(plain, batch=20_000)
    )
    sharper = replace(plain, rules=Rules(exploration=0.7))
    table.ratio("Upworthy, `exploration = 0.7`", "regret", sharper, 0.88, plain)


@click.command(help=__doc__)
@click.option("--runs", default=2000, show_default=True)
@click.option("--seed", default=0, show_default=True)
@click.option("--upworthy", "path", type=click.Path(exists=True, path_type=Path))
def main(runs, seed, path):
    table = Table(runs, seed)
    synthetic(table)
    if path:
        upworthy(table, path)
    sys.exit(table.missed)


if __name__ == "__main__":
    main()
