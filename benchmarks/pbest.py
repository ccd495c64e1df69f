"""Recomputing pbest for 1,000 experiments of 10 arms, and what it costs ingest and select."""

import contextlib
import random
import time
from itertools import batched

import msgspec

from benchmarks.rig.cores import measured, measured_core, unmeasured
from benchmarks.rig.figures import Figure, check
from benchmarks.rig.selects import Selects
from benchmarks.rig.services import PATIENCE_S
from benchmarks.rig.traffic import Traffic, many
from selector.analysis.report import assess
from selector.store.aggregates import tallies
from streams.evaluate.schedule import BATCH_ARMS

ARMS = 10
REST_S = 2  # An experiment's reports are a second apart.
LOOK_S = 0.1


def run(rig):
    experiments = many(rig.size(1000, 20), ARMS, practical_difference=0.05)
    with rig.installation(experiments) as adpick, measured(adpick.worker):
        traffic = Traffic(adpick.settings, experiments)
        adpick.await_reported(traffic.send(500 * len(experiments)))
        with unmeasured(adpick.server), contextlib.closing(Selects(adpick.server)) as selects:
            selects.decisions(experiments)
            alone, live = [], []
            for _ in range(rig.size(2, 1)):
                rested = time.monotonic() + rig.size(REST_S, 0)
                alone.append(_assessments_per_s(adpick))
                time.sleep(max(rested - time.monotonic(), 0))
                live.append(_sweep(adpick, traffic, selects, list(experiments)))
    took, pause, slowest = zip(*live, strict=True)
    yield Figure("reading and assessing, alone", "assessments/CPU-s", alone, at_least=5000)
    yield Figure("in the worker, from an event for each to the last report", "s", took, at_most=2)
    yield Figure("meanwhile, the longest pause in counting", "ms", pause, at_most=250)
    yield Figure("meanwhile, the slowest select", "ms", slowest, at_most=50)


def _assessments_per_s(adpick):
    """From Redis's reply to the encoded report, in batches of the worker's size."""
    experiments, reports = adpick.experiments(), []
    with measured_core():
        began = time.process_time()
        for batch in batched(experiments, BATCH_ARMS // ARMS, strict=False):
            rows, progress = adpick.rows(batch)
            for each in assess(batch, *tallies(batch, rows), time.time(), progress.watermark):
                msgspec.json.encode(each.report)
                reports.append(each.report)
        took = time.process_time() - began
    totals = [sum(arm.pbest for arm in report.arms) for report in reports]
    check(totals and all(abs(total - 1) < 0.01 for total in totals), "pbest does not sum to 1")
    return len(reports) / took


def _sweep(adpick, traffic, selects, names):
    """Touches every experiment, then keeps selecting and publishing until all are reported anew."""
    stale = adpick.summaries()
    began = looked = moved = time.monotonic()
    traffic.publish([traffic.impression(name, "model-0") for name in names])
    read = pause = slowest = 0
    while stale:
        traffic.publish([traffic.impression(names[0], "model-0")])
        asked = time.monotonic()
        selects.decisions([random.choice(names)])
        slowest = max(slowest, time.monotonic() - asked)
        now_read, now = adpick.progress().accounting["read"], time.monotonic()
        pause = max(pause, now - moved)
        read, moved = now_read, now if now_read > read else moved
        if now - looked > LOOK_S:
            reports, looked = adpick.summaries(stale), now
            stale = {name: report for name, report in stale.items() if reports[name] == report}
        check(now - began < PATIENCE_S, f"{len(stale)} reports were not recomputed")
        time.sleep(0.005)
    adpick.await_reported(traffic.sent)
    return now - began, pause * 1000, slowest * 1000
