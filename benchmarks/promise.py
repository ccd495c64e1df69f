"""The promise, in worlds drawn at random: how often the winner is beyond the tolerance.

python -m benchmarks.promise [--worlds N] [--seed S] [FAMILY]...
"""

import sys
from dataclasses import replace

import click
import numpy as np

from selector.bandit.rules import Rules
from selector.offline.simulate.scenario import Placement, Scenario
from selector.offline.simulate.trials import simulate

RUNS_OF_A_WORLD = 25
EVENTS = 10_000  # In a run: enough for either kind of verdict.
UPDATES = 50


def between(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def plain(rng, least_ctr=0.0005, most_arms=100, events=EVENTS):
    """Each run has gaps of its own. With no least duration, only the stop rule protects it."""
    ctr, arms = between(rng, least_ctr, 0.1), int(between(rng, 2, most_arms + 1))
    impressions = round(events / ctr)
    return Scenario(
        ((ctr,) * arms,),
        spread=between(rng, 0.03, 0.3),
        impressions=impressions,
        batch=impressions // (10 * UPDATES),
        longest_batch=impressions // UPDATES,
        requests_per_s=impressions / between(rng, 3600, 30 * 86_400),
    )


def cycles(rng):
    world = plain(rng)
    return replace(world, cycle=(rng.uniform(-0.7, 0.7), world.impressions * between(rng, 0.05, 1)))


def targeting(rng):
    """Three placements, of which two each list only some arms."""
    world = plain(rng, most_arms=30)
    arms = len(world.tests[0])
    lists = [tuple(rng.permutation(arms)[: rng.integers(1, arms)].tolist()) for _ in range(2)]
    shares = rng.dirichlet([2, 2, 2]).tolist()
    kinds = zip(shares, [*lists, None], strict=True)
    placements = (Placement(share, between(rng, 0.4, 2.5), listed) for share, listed in kinds)
    return replace(world, placements=tuple(placements))


def pins(rng):
    """Two arms are pinned in turn, and all rates are higher or lower during the second pin."""
    world = plain(rng)
    pinned = np.eye(len(world.tests[0]))[rng.permutation(len(world.tests[0]))[:2]].tolist()
    first, second, end = np.sort(rng.uniform(0, 0.4 * world.impressions, 3)).round().tolist()
    splits = ((first, second, tuple(pinned[0])), (second, end, tuple(pinned[1])))
    return replace(world, splits=splits, burst=(between(rng, 0.5, 2), second, end))


def delays(rng):
    """Each arm's clicks have a mean delay of their own, up to a fiftieth of the run."""
    world = plain(rng)
    longest_s = min(world.impressions / world.requests_per_s / 50, 3600)
    return replace(world, delays_s=tuple(longest_s * between(rng, 0.03, 1) for _ in world.tests[0]))


def repeat_visitors(rng):
    """Every visitor is drawn, so these worlds are the smaller ones."""
    world = plain(rng, least_ctr=0.02, most_arms=10)
    visits = int(between(rng, 5, 50))
    return replace(world, visits=visits, habit=between(rng, 0.1, 2))


def heavy_tails(rng):
    """Each arm's values have a shape of their own."""
    world = plain(rng, events=10 * EVENTS)
    sigmas = tuple(rng.uniform(0.3, 2, len(world.tests[0])).tolist())
    return replace(world, sigmas=sigmas, rules=Rules(reward="value", min_duration_s=0))


FAMILIES = {
    family.__name__.replace("_", "-"): family
    for family in (plain, cycles, targeting, pins, delays, repeat_visitors, heavy_tails)
}


def measure(family, worlds, seed, policy="adpick"):
    """The shares of runs that stopped, and whose winner was beyond the tolerance."""
    rng = np.random.default_rng(seed)
    found = [
        simulate(FAMILIES[family](rng), policy, RUNS_OF_A_WORLD, rng.integers(2**32)).summary
        for _ in range(worlds)
    ]
    return np.mean([(each.stopped, each.beyond_tolerance) for each in found], axis=0)


@click.command(help=__doc__)
@click.option("--worlds", default=40, show_default=True, help=f"Of {RUNS_OF_A_WORLD} runs each.")
@click.option("--seed", default=0, show_default=True)
@click.argument("families", nargs=-1, type=click.Choice(FAMILIES))
def main(worlds, seed, families):
    print("| family | stopped | beyond the tolerance | textbook rule |\n|---|---|---|---|")
    missed = False
    for family in families or FAMILIES:
        stopped, wrong = measure(family, worlds, seed)
        _, theirs = measure(family, worlds, seed, "gaussian" if family == "heavy-tails" else "beta")
        missed |= wrong > 1 - Rules().stop_threshold
        print(f"| {family} | {stopped:.0%} | {wrong:.1%} | {theirs:.1%} |", flush=True)
    sys.exit(int(missed))


if __name__ == "__main__":
    main()
