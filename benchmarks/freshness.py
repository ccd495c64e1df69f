"""From publishing a click to a select that answers with a higher probability, at half of peak.

Each click goes to a small experiment of its own that gets no other events, so nothing else can
move its probabilities. Clicks go out on a schedule, whether or not earlier ones have arrived.
"""

import contextlib
import random
import time

import numpy as np

from benchmarks.rig.backlog import worker_rate
from benchmarks.rig.cores import measured, unmeasured
from benchmarks.rig.figures import Figure, check
from benchmarks.rig.selects import Selects
from benchmarks.rig.services import PATIENCE_S, wait_until
from benchmarks.rig.stream import streaming
from benchmarks.rig.traffic import Traffic, many, spec

BUSY = many(1, 4)
CLICKED, OTHER = spec(2)["arms"]
CLICKS_PER_S = 25
POLL_S = 0.004
RISE = 0.02
PRODUCER_SHARE = 0.5  # Of a core. Kafka, the server and the polling need the rest.


def run(rig):
    probes = {f"probe-{n}": spec(2, practical_difference=0.1) for n in range(rig.size(400, 10))}
    with (
        rig.installation(BUSY | probes) as adpick,
        measured(adpick.worker),
        unmeasured(adpick.server),
        contextlib.closing(Selects(adpick.server)) as selects,
    ):
        traffic = Traffic(adpick.settings, BUSY)
        shown = _show(traffic, probes)
        adpick.await_reported(traffic.send(10_000))
        peak, most = _limits(adpick, traffic, rig.size(500_000, 20_000))
        adpick.await_reported(traffic.sent)
        with streaming(adpick, BUSY, min(peak / 2, most), 300) as stream:
            _await_flow(adpick, traffic.sent.events + min(peak / 2, most))
            delays_s = probe(selects, traffic, shown)
            held = stream.finish(traffic.sent)
        adpick.await_counted(traffic.sent)
    p50, p99, worst = np.percentile(delays_s, [50, 99, 100]) * 1000
    yield Figure("peak ingest", "events/CPU-s", [peak])
    yield Figure("load held during the clicks", "events/s", [held])
    yield Figure("load held / peak (0.5 if the other cores can make it)", "×", [held / peak])
    yield Figure(f"click to changed probabilities, p50 of {len(delays_s)}", "ms", [p50])
    yield Figure("click to changed probabilities, p99", "ms", [p99], at_most=250)
    yield Figure("click to changed probabilities, longest", "ms", [worst])


def _show(traffic, probes):
    """Takes every probe past measuring. Returns an impression of each to click."""
    records = {
        name: [traffic.impression(name, arm) for arm in (CLICKED, OTHER) * 20] for name in probes
    }
    traffic.publish([record for each in records.values() for record in each])
    return {name: each[0] for name, each in records.items()}


def _limits(adpick, traffic, events):
    """The worker's peak rate, and the most that a producer can keep up beside it."""
    began = time.process_time()
    peak = worker_rate(adpick, traffic, events)
    return peak, PRODUCER_SHARE * events / (time.process_time() - began)


def _await_flow(adpick, read):
    wait_until(lambda: adpick.progress().accounting["read"] >= read, adpick.worker)


def chances(selects, names):
    return {
        d["experiment"]: d["probability"] if d["arm"] == CLICKED else 1 - d["probability"]
        for d in selects.decisions(names)
    }


def probe(selects, traffic, shown):
    before, began = chances(selects, shown), time.monotonic()
    due = {name: began + random.uniform(0, len(shown) / CLICKS_PER_S) for name in shown}
    unsent, waiting, delays = sorted(due, key=due.get, reverse=True), {}, []
    while unsent or waiting:
        while unsent and due[unsent[-1]] <= time.monotonic():
            name = unsent.pop()
            waiting[name] = time.monotonic()
            traffic.queue([traffic.click(shown[name])])
        for name, chance in chances(selects, waiting).items() if waiting else ():
            if chance > before[name] + RISE:
                delays.append(time.monotonic() - waiting.pop(name))
        check(time.monotonic() < began + PATIENCE_S / 3, f"{len(waiting)} clicks changed nothing")
        time.sleep(POLL_S)
    return delays
