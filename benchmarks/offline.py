"""Each offline command, start-up included, at a usual size and ten times it."""

import json
import os
import random
from functools import partial

from benchmarks.rig.commands import timed
from benchmarks.rig.cores import unmeasured
from benchmarks.rig.figures import Figure, check, in_turn, ratio
from selector.local.adpick import ADPICK


def _table(folder, heading, rows):
    path = folder / f"table-{random.getrandbits(32)}.csv"
    path.write_text("\n".join([heading, *rows]))
    return str(path)


def _log(folder, size):
    rows = (f"model-{n % 4},0.25,{int(random.random() < 0.01)}" for n in range(size))
    return _table(folder, "arm,probability,click", rows)


# Each returns a command's arguments, and a function from its output to the size of its job.


def _report(folder, size):
    rows = (f"model-{n},20000,{random.randint(150, 250)}" for n in range(size))
    return ["report", _table(folder, "arm,impressions,clicks", rows)], lambda o: len(o["arms"])


def _allocate(folder, size):
    rows = (f"campaign-{n},5600,{random.randint(50, 150)},200,28" for n in range(size))
    table = _table(folder, "channel,spend,conversions,budget,days", rows)
    return ["allocate", table], lambda output: len(output["channels"])


def _evaluate(folder, size):
    return ["evaluate", _log(folder, size)], lambda output: output["impressions"]


def _replay(folder, size):
    arguments = ["replay", _log(folder, size), f"--experiment=log-{random.getrandbits(32)}"]
    return arguments, lambda output: output["new"]


def _simulate(_, size):
    """An even split loses 0.003 clicks an impression at the default rates."""
    arguments = ["simulate", "--policy=adpick", "--policy=even", "--no-stop", "--runs=10"]
    arguments.append(f"--impressions={size}")
    return arguments, lambda output: size * round(output["policies"][1]["regret"] / 0.003 / size, 1)


JOBS = {
    "report, {:,} arms": (_report, 20),
    "allocate, {:,} channels": (_allocate, 20),
    "evaluate, {:,} rows": (_evaluate, 100_000),
    "replay, {:,} rows": (_replay, 20_000),
    "simulate, 10 runs of {:,} impressions": (_simulate, 100_000),
}


def run(rig):
    with rig.installation({}, place=unmeasured) as adpick:
        seconds = partial(_seconds, rig.folder, os.environ | adpick.settings.environ())
        for name, (make, usual) in JOBS.items():
            sizes = [rig.size(usual, usual // 10) * times for times in (1, 10)]
            measures = {name.format(size): partial(seconds, make, size) for size in sizes}
            samples = in_turn(rig.size(2, 1), measures)
            small, large = (Figure(label, "s", times) for label, times in samples.items())
            yield from (small, large, ratio(f"{large.name}, growth", large, small, at_most=10))


def _seconds(folder, env, make, size):
    arguments, size_of = make(folder, size)
    took, output = timed([*ADPICK, *arguments, "--json"], env)
    check(size_of(json.loads(output)) == size, f"{arguments[0]} printed {output[:500]}")
    return took
