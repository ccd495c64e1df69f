"""What a server and a worker cost with 1,000 experiments and no traffic."""

import contextlib
import time

from benchmarks.rig.cores import cpu_s, measured
from benchmarks.rig.figures import Figure
from benchmarks.rig.selects import Selects
from benchmarks.rig.traffic import Traffic, many

SETTLE_S = 3


def run(rig):
    experiments, seconds = many(rig.size(1000, 20), 4), rig.size(4, 1)
    with rig.installation(experiments) as adpick, measured(adpick.worker), measured(adpick.server):
        adpick.await_reported(Traffic(adpick.settings, experiments).send(100 * len(experiments)))
        with contextlib.closing(Selects(adpick.server)) as selects:
            selects.decisions(experiments)
        time.sleep(SETTLE_S)
        processes = adpick.server, adpick.worker, adpick.redis
        rounds = [_percent(processes, seconds) for _ in range(rig.rounds)]
    for process, used in zip(processes, zip(*rounds, strict=True), strict=True):
        target = None if process is adpick.redis else 3
        yield Figure(f"{process.name}, idle", "% of a core", used, at_most=target)


def _percent(processes, seconds):
    before = [cpu_s(process) for process in processes]
    time.sleep(seconds)
    for process in processes:
        process.check()
    return [100 * (cpu_s(p) - was) / seconds for p, was in zip(processes, before, strict=True)]
