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
from selector.analysis.learning import beliefs, decide
from selector.analysis.report import assess
from selector.store.aggregates import tallies
from selector.store.beliefs import encode_beliefs
from streams.app import tune_memory
from streams.evaluate.schedule import BATCH_ARMS, BYTES_PER_ARM

ARMS = 10
REST_S = 2  # An experiment's reports are a second apart.
LOOK_S = 0.1


def run(rig):
    tune_memory()  # As the worker does, for what is assessed in this process.
    experiments = many(rig.size(1000, 20), ARMS, practical_difference=0.05)
    with rig.installation(experiments) as adpick, measured(adpick.worker):
        traffic = Traffic(adpick.settings, experiments)
        adpick.await_reported(traffic.send(500 * len(experiments)))
        with unmeasured(adpick.server), contextlib.closing(Selects(adpick.server)) as selects:
            selects.decisions(experiments)
            alone, learning, live = [], [], []
            for _ in range(rig.size(2, 1)):
                rested = time.monotonic() + rig.size(REST_S, 0)
                alone.append(_per_cpu_s(adpick, _reports))
                learning.append(_per_cpu_s(adpick, _beliefs))
                time.sleep(max(rested - time.monotonic(), 0))
                live.append(_sweep(adpick, traffic, selects, list(experiments)))
    took, pause, slowest = zip(*live, strict=True)
    yield Figure("reading and assessing, alone", "assessments/CPU-s", alone, at_least=5000)
    yield Figure("the same for beliefs, with no report", "beliefs/CPU-s", learning)
    yield Figure("in the worker, from an event for each to the last report", "s", took, at_most=2)
    yield Figure("meanwhile, the longest pause in counting", "ms", pause, at_most=250)
    yield Figure("meanwhile, the slowest select", "ms", slowest, at_most=50)


def _per_cpu_s(adpick, evaluate):
    """From the request to Redis to the encoded result, in batches of the worker's size."""
    experiments = adpick.experiments()
    [sample], _ = adpick.rows(experiments[:1])
    size = BATCH_ARMS // (ARMS + sample.size // BYTES_PER_ARM)
    with measured_core():
        began = time.process_time()
        for batch in batched(experiments, size, strict=False):
            rows, progress = adpick.rows(batch)
            evaluate(batch, tallies(batch, rows), progress.watermark)
        return len(experiments) / (time.process_time() - began)


def _reports(batch, counts, watermark):
    for each in assess(batch, *counts, time.time(), watermark):
        msgspec.json.encode(each.report)
        check(abs(sum(arm.pbest for arm in each.report.arms) - 1) < 0.01, "pbest does not sum to 1")


def _beliefs(batch, counts, watermark):
    encode_beliefs(beliefs(batch, decide(batch, counts.tally, watermark)))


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
