"""The tables of docs/method.md: verdicts and regret in each scenario, against their targets.

python -m benchmarks.verdicts [--runs N] [--seed S] [--upworthy FILE] [TABLE]...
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
from selector.offline.simulate.contextual.runs import Study
from selector.offline.simulate.scenario import Scenario
from selector.offline.simulate.trials import simulate
from selector.offline.tables.reader import ReadOptions

# These take a second or more a run, so they are given a smaller part of the runs.
SLOW = {"lists": 0.2, "many-arms": 0.3, "purchases": 0.2, "late-purchases": 0.2, "retrains": 0.01}
CONTEXT_RUNS = 0.02


class Table:
    def __init__(self, runs, seed):
        self.runs, self.seed, self.missed = runs, seed, False

    def play(self, name, policy="adpick", **changes):
        scenario = replace(SCENARIOS[name], **changes)
        return _play(scenario, policy, math.ceil(self.runs * SLOW.get(name, 1)), self.seed)

    def row(self, name, measure, ours, theirs="", target="", met=True):
        self.missed |= not met
        cells = (name, measure, ours, theirs, target if met else f"{target}: **missed**")
        print("|", " | ".join(cells), "|", flush=True)

    def share(self, name, measure, *, most=1, least=0, **changes):
        ours = getattr(self.play(name, **changes), measure)
        peer = "gaussian" if SCENARIOS[name].rules.reward == "value" else "beta"
        compared = measure in ("wrong_winner", "stopped", "coverage", "final_best_share")
        theirs = f"{getattr(self.play(name, peer, **changes), measure):.1%}" if compared else ""
        target = f"≥ {least:.0%}" if least else f"≤ {most:.0%}"
        self.row(name, measure, f"{ours:.1%}", theirs, target, least <= ours <= most)

    def ratio(self, name, measure, ours, theirs, most):
        ours, theirs = getattr(ours, measure), getattr(theirs, measure)
        figures = f"{ours:,.0f} ({ours / theirs:.2f}×)", f"{theirs:,.0f}"
        self.row(name, measure, *figures, f"≤ {most}×", ours <= most * theirs)

    def regret(self, name, most, peer="beta"):
        played = (self.play(name, policy, stop=False) for policy in ("adpick", peer))
        self.ratio(name if peer == "beta" else f"{name}, against {peer}", "regret", *played, most)

    def lost(self, name, most):
        ours, theirs = (
            each.regret / (each.regret + each.reward * SCENARIOS[name].impressions)
            for each in (self.play(name), self.play(name, "beta"))
        )
        self.row(name, "clicks lost", f"{ours:.2%}", f"{theirs:.2%}", f"≤ {most:.2%}", ours <= most)


@functools.cache
def _play(scenario, policy, runs, seed):
    return simulate(scenario, policy, runs, seed).summary


def traffic(table):
    for name in ("targeting", "targeting-mirror", "pins", "observed", "swing", "revenue"):
        table.share(name, "wrong_winner", most=0.05)
    table.share("bots", "wrong_winner", most=0.1)
    table.lost("novelty", 0.005)
    table.share("collapse", "final_best_share", least=0.9)
    table.lost("steady-week", 0.0025)
    reopenings = table.play("steady-week").reopenings
    table.row("steady-week", "reopenings", f"{reopenings:.3f}", "", "≤ 0.05", reopenings <= 0.05)
    table.share("identical-revenue", "lift_established", most=0.05)
    table.share("identical-revenue", "coverage", least=0.92)
    table.share("burst", "lift_established", most=0.05)
    for name in ("five-ads", "lists", "many-arms"):
        table.share(name, "wrong_winner", most=0.05)
    table.share("many-arms", "stopped", least=0.3)
    table.regret("lists", 1.6, "told-level")


def context(table):
    """Any policy loses the time that it waits for its first clicks, so the peer waits too."""

    def play(policy="adpick", **changes):
        study = Study("segments", {"batch": 10_000} | changes)
        return study.simulate(policy, math.ceil(table.runs * CONTEXT_RUNS), table.seed).summary

    cycle, delay = play(cycle=(0.5, 96_000)), play(delays_s=(300,))
    for name, ours in {"segments, cycle": cycle, "segments, delay": delay}.items():
        wrong = ours.wrong_segments
        table.row(name, "wrong_segments", f"{wrong:.1%}", "", "≤ 5%", wrong <= 0.05)
    table.ratio("segments, cycle, against none", "regret", cycle, play(), 1.2)
    told = play("told-delay", delays_s=(300,))
    table.ratio("segments, delay, against told-delay", "regret", delay, told, 1.2)


def outcomes(table):
    for name in ("purchases", "late-purchases"):
        table.share(name, "wrong_winner", most=0.05)
        table.regret(name, 1)
        table.regret(name, 1.15, "delay-corrected")
    table.share("harmless", "breached", most=0.05)
    table.share("doubled-hides", "breached", least=0.95)
    table.row("doubled-hides", "median_breach", f"{table.play('doubled-hides').median_breach:,.0f}")
    cold = table.play("retrains", inherit=0)
    table.ratio("retrains, against a cold start", "regret", table.play("retrains"), cold, 1)


def short(table):
    table.share("click-models", "wrong_winner", most=0.03)
    played = (table.play("click-models", policy) for policy in ("adpick", "beta"))
    table.ratio("click-models", "median_stop", *played, 2)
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
    """The peer starts from Beta(1, 1), and is not made to measure each arm first."""
    tests = read_tests(path, ReadOptions())

    def play(policy, batch=500, **rules):
        scenario = Scenario(tests, stop=False, batch=batch, rules=Rules(**rules))
        return _play(scenario, policy, math.ceil(table.runs / len(tests)), table.seed)

    ours, beta = play("adpick"), play("beta", practical_difference=1)
    hourly = play("beta", batch=20_000, practical_difference=1)
    table.ratio("Upworthy", "regret", ours, beta, 1)
    table.ratio("Upworthy, peer in batches of 20,000", "regret", ours, hourly, 0.6)
    table.ratio(
        "Upworthy, `exploration = 0.7`", "regret", play("adpick", exploration=0.7), beta, 0.85
    )


TABLES = {each.__name__: each for each in (traffic, context, outcomes, short)}


@click.command(help=__doc__)
@click.option("--runs", default=1000, show_default=True)
@click.option("--seed", default=0, show_default=True)
@click.option("--upworthy", "path", type=click.Path(exists=True, path_type=Path))
@click.argument("names", nargs=-1, type=click.Choice(TABLES))
def main(runs, seed, path, names):
    table = Table(runs, seed)
    print("| scenario | measure | adpick | peer | target |\n|---|---|---|---|---|")
    if path:
        upworthy(table, path)
    for name in names or ([] if path else TABLES):
        TABLES[name](table)
    sys.exit(int(table.missed))


if __name__ == "__main__":
    main()
