"""`Client.select` beside bandit libraries in the same process."""

from functools import partial

from benchmarks.peers.bandits import mabwiser, river
from benchmarks.rig.cores import unmeasured
from benchmarks.rig.figures import Figure, check, in_turn, ratio
from benchmarks.rig.in_process import call_rate
from benchmarks.rig.traffic import spec
from selector import Client

TARGETS = {4: 4, 100: 50}


def run(rig):
    experiments = {f"{arms} arms": spec(arms, practical_difference=0.01) for arms in TARGETS}
    with (
        rig.trained(experiments, rig.size(50_000, 5000)) as adpick,
        unmeasured(adpick.server),
        Client(adpick.server.url, experiments=experiments) as client,
    ):
        for (name, each), target in zip(experiments.items(), TARGETS.values(), strict=True):
            yield from _compare(rig, name, partial(client.select, name), each["arms"], target)


def _compare(rig, name, select, arms, target):
    peers = {"MABWiser": mabwiser(arms), "River": river(arms)}
    chosen = {select().arm, *(choose() for choose in peers.values())}
    check(chosen <= set(arms), f"{chosen} are not all arms")
    choosers, seconds = {"Client.select": select, **peers}, rig.size(0.4, 0.05)
    samples = in_turn(rig.rounds, {k: partial(call_rate, f, seconds) for k, f in choosers.items()})
    ours, *others = (Figure(f"{k}, {name}", "decisions/CPU-s", v) for k, v in samples.items())
    yield from (ours, *others)
    best = max(others, key=lambda figure: figure.median)
    yield ratio(f"adpick / the faster peer, {name}", ours, best, at_least=target)
