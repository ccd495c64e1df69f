"""From starting a process to its first useful answer."""

import contextlib
import sys
import time

from benchmarks.rig.commands import timed
from benchmarks.rig.cores import measured, unmeasured
from benchmarks.rig.figures import Figure, ratio
from benchmarks.rig.selects import Selects
from benchmarks.rig.traffic import Traffic, many
from selector.local.adpick import ADPICK

COMMANDS = {
    "adpick --help": [*ADPICK, "--help"],
    "importing the SDK": [sys.executable, "-c", "from selector import Client"],
}


def run(rig):
    for name, command in COMMANDS.items():
        yield Figure(name, "s", [timed(command)[0] for _ in range(rig.rounds)])
    usual = rig.size(100, 2)
    for small, large in zip(_restarts(rig, usual), _restarts(rig, 10 * usual), strict=True):
        yield from (small, large, ratio(f"{large.name}, growth", large, small, at_most=10))


def _restarts(rig, count):
    experiments, rounds = many(count, 4), range(rig.size(2, 1))
    with rig.installation(experiments, place=unmeasured) as adpick:
        traffic = Traffic(adpick.settings, experiments)
        with measured(adpick.worker):
            adpick.await_counted(traffic.send(500 * count))
            adpick.worker.stop()
        size = f"{count:,} experiments"
        opened = f"{size}, {traffic.sent.impressions:,} open impressions"
        return (
            Figure(f"serve, to a select: {size}", "s", [_server_s(adpick) for _ in rounds]),
            Figure(
                f"worker, to a count: {opened}", "s", [_worker_s(adpick, traffic) for _ in rounds]
            ),
        )


def _server_s(adpick):
    began = time.monotonic()
    with measured(adpick.server), contextlib.closing(Selects(adpick.server)) as selects:
        selects.decisions(["slot-0"])
        return time.monotonic() - began


def _worker_s(adpick, traffic):
    traffic.send(100)
    began = time.monotonic()
    with measured(adpick.worker):
        adpick.await_counted(traffic.sent)
        took = time.monotonic() - began
        adpick.worker.stop()  # A killed worker's successor would wait for its session to end.
    return took
