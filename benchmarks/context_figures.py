"""The comparison of `benchmarks.context`, as figures. That module alone gives more runs."""

from benchmarks import context
from benchmarks.rig.cores import measured_core
from benchmarks.rig.figures import Figure


def run(rig):
    with measured_core():
        worlds = context.run(runs=1, **rig.size({}, {"worlds": ["segments"]}))
    for world, found in worlds.items():
        for player in ("adpick", *context.PEERS):
            name = f"{world}: {player}"
            yield Figure(f"{name}, regret", "clicks", [found[player]["regret"]])
            yield Figure(f"{name}, speed", "decisions/CPU-s", [found[player]["decisions_per_s"]])
        yield Figure(f"{world}: regret / the best peer's", "×", [found["regret_ratio"]])
        yield Figure(f"{world}: speed / the best peer's", "×", [found["speed_ratio"]])
