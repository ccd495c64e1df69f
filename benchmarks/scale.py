"""An ad network on one worker: many experiments, and one with many arms."""

import contextlib
import itertools
import random
import threading
import time

import numpy as np
import urllib3

from benchmarks import freshness
from benchmarks.rig.cores import cpu_s, measured, measured_core, resident_bytes, unmeasured
from benchmarks.rig.figures import Figure, check
from benchmarks.rig.selects import Selects
from benchmarks.rig.services import PATIENCE_S
from benchmarks.rig.traffic import GROUP, Traffic, many, spec

SHARED_EVENTS_PER_S = 1000
BUSY, BUSY_ROUNDS_PER_S, BUSY_CLICKS = 8, 25, 10  # Experiments, and each one's traffic and probes.
MOVED = 0.04  # A probe's click moves a probability by more, and its other traffic by less.
PHASES = ("steady", "just after a restart")
MB = 1e6


def run(rig):
    crowd = {f"camp-{n}": spec(4 + n % 7) for n in range(rig.experiments)}
    probe = spec(2, practical_difference=0.1)
    busy = {phase: [f"busy-{phase}-{n}" for n in range(BUSY)] for phase in PHASES}
    quiet = {phase: [f"quiet-{phase}-{n}" for n in range(rig.size(200, 10))] for phase in PHASES}
    probes = dict.fromkeys(itertools.chain(*busy.values(), *quiet.values()), probe)
    with rig.installation(probes, place=unmeasured) as adpick:
        traffic = Traffic(adpick.settings, crowd)
        with measured(adpick.worker):
            yield from _create(adpick, crowd)
            shown = _fill(adpick, traffic, crowd, probes)
            began = time.monotonic()
            with unmeasured(adpick.server), _steadily(_crowd_step(adpick, crowd), 0.1):
                yield from _ready("a server", adpick.server, began)
                for phase in PHASES:
                    if phase != "steady":
                        yield from _restart(adpick.worker)
                    yield from _delays(adpick, phase, busy[phase], quiet[phase], shown)
                yield from _lists(adpick.server)
                yield from _memory(adpick, crowd)


def many_arms(rig):
    experiments, seconds = many(1, rig.size(1000, 20)), rig.size(10, 1)
    with rig.installation(experiments) as adpick, measured(adpick.worker):
        traffic = Traffic(adpick.settings, experiments)
        adpick.await_reported(traffic.send(rig.size(1_500_000, 30_000)))  # Past measuring.
        with _steadily(lambda: traffic.queue(traffic.build(GROUP)), GROUP / 2000):
            time.sleep(seconds)
            before = cpu_s(adpick.worker)
            time.sleep(2 * seconds)
            used = 100 * (cpu_s(adpick.worker) - before) / (2 * seconds)
        traffic.flush()
        adpick.await_reported(traffic.sent)
    yield Figure("a worker, with 2,000 events a second", "% of a core", [used], at_most=20)


def _create(adpick, crowd):
    """As `adpick apply` does: over HTTP, a thousand at a time."""
    with unmeasured(adpick.server) as server:
        began, before = time.monotonic(), cpu_s(server)
        for part in itertools.batched(crowd.items(), 1000, strict=False):
            body = {"experiments": dict(part)}
            reply = urllib3.request("PUT", f"{server.url}/v1/experiments", json=body, timeout=60)
            check(reply.status == 200 and b'"error"' not in reply.data, reply.data[:500])
        yield Figure(f"creating {len(crowd):,}", "s", [time.monotonic() - began], at_most=60)
        yield Figure("creating them, in the server's CPU time", "s", [cpu_s(server) - before])
    adpick.names += crowd


def _fill(adpick, traffic, crowd, probes):
    """Gives every arm data. Returns some impressions of each probe's two arms, alternately."""
    arms = ((name, arm) for name, each in crowd.items() for arm in each["arms"])
    for part in itertools.batched(arms, 50_000, strict=False):
        traffic.publish([traffic.impression(*each) for each in part])
    pair = freshness.CLICKED, freshness.OTHER
    shown = {name: [traffic.impression(name, arm) for arm in pair * 20] for name in probes}
    traffic.publish(list(itertools.chain(*shown.values())))
    adpick.await_reported(traffic.sent)
    return shown


def _crowd_step(adpick, crowd):
    traffic = Traffic(adpick.settings, crowd)
    return lambda: traffic.queue(traffic.build(SHARED_EVENTS_PER_S // 10))


@contextlib.contextmanager
def _steadily(step, every_s):
    def repeat():
        for due in itertools.count(time.monotonic(), every_s):
            if stop.wait(due - time.monotonic()):
                return
            step()

    stop, thread = threading.Event(), threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def _restart(worker):
    worker.stop()
    began = time.monotonic()
    with measured_core():
        worker.launch()
    worker.wait_ready()
    yield from _ready("a worker", worker, began)


def _ready(name, process, began):
    yield Figure(f"{name}, to ready", "s", [time.monotonic() - began], at_most=10)
    yield Figure(f"{name}, to ready, in CPU time", "s", [cpu_s(process)])


def _delays(adpick, phase, busy, quiet, shown):
    steady, clicks = (Traffic(adpick.settings, many(1, 2)) for _ in range(2))
    arms = list(itertools.product(busy, (freshness.CLICKED, freshness.OTHER)))
    with (
        contextlib.closing(Selects(adpick.server)) as selects,
        _steadily(
            lambda: steady.queue([steady.impression(*a) for a in arms]), 1 / BUSY_ROUNDS_PER_S
        ),
    ):
        before = cpu_s(adpick.worker), time.monotonic()
        time.sleep(1)
        fast = _busy_delays(selects, clicks, {name: shown[name][:BUSY_CLICKS] for name in busy})
        slow = freshness.probe(selects, clicks, {name: shown[name][0] for name in quiet})
        used = 100 * (cpu_s(adpick.worker) - before[0]) / (time.monotonic() - before[1])
    for who, delays_s, target in (("a busy experiment", fast, 250), ("the rest", slow, 5000)):
        p50, p99 = np.percentile(delays_s, [50, 99]) * 1000
        yield Figure(f"{phase}: click to probabilities, {who}, p50", "ms", [p50])
        yield Figure(f"{phase}: the same, p99 of {len(delays_s)}", "ms", [p99], at_most=target)
    yield Figure(f"{phase}: the worker", "% of a core", [used])


def _busy_delays(selects, traffic, shown):
    """Clicks each experiment's two arms in turn, so that its probabilities swing each time."""
    began, waiting, delays = time.monotonic(), {}, []
    due = {name: began + random.random() for name in shown}
    while due or waiting:
        chances, now = freshness.chances(selects, shown), time.monotonic()
        for name in [n for n, (_, was) in waiting.items() if abs(chances[n] - was) > MOVED]:
            delays.append(now - waiting.pop(name)[0])
            due |= {name: now + random.uniform(0.3, 1)} if shown[name] else {}
        for name in [name for name, at in due.items() if at <= now]:
            del due[name]
            waiting[name] = now, chances[name]
            traffic.queue([traffic.click(shown[name].pop())])
        check(now < began + PATIENCE_S / 3, f"{len(waiting)} clicks changed nothing")
        time.sleep(freshness.POLL_S)
    return delays


def _lists(server):
    for name, path in {
        "a page of the list": "/v1/experiments?limit=50",
        "a search": "/v1/experiments?limit=50&q=CAMP-7",
        "/metrics": "/metrics",
    }.items():
        began = time.monotonic()
        reply = urllib3.request(
            "GET",
            server.url + path,
            headers={"accept-encoding": "gzip"},
            decode_content=False,
            timeout=60,
        )
        check(reply.status == 200, reply.data)
        yield Figure(name, "ms", [1000 * (time.monotonic() - began)], at_most=1000)
        yield Figure(f"{name}, as sent", "KB", [len(reply.data) / 1000], at_most=100)


def _memory(adpick, crowd):
    with contextlib.closing(Selects(adpick.server)) as selects:
        for names in itertools.batched(itertools.islice(crowd, 20_000), 1000, strict=False):
            selects.decisions(names)
    for name, process in {
        "the server, with its cache of policies full": adpick.server,
        "the worker, with its join": adpick.worker,
    }.items():
        yield Figure(name, "MB", [resident_bytes(process) / MB], at_most=600)
    yield Figure("Redis", "MB", [adpick.redis_bytes() / MB])
