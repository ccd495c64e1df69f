"""Sticky, eligible-subset, contextual and candidate requests, at a usual size and ten times it.

Cold requests bring a new list or context. Warm ones repeat a few, and their first use is timed too.
"""

import itertools
import random
from functools import partial

from benchmarks.rig.cores import measured
from benchmarks.rig.figures import Figure, check, in_turn, ratio
from benchmarks.rig.in_process import call_rate
from benchmarks.rig.traffic import spec
from benchmarks.rig.wrk import peak_rate
from selector import Client

REPEATED = 200
NEW = 60_000  # Several times what a process remembers, so that each is computed.
FEATURES = [
    {"name": "device", "categories": ["phone", "tablet", "desktop"]},
    {"name": "hour", "min": 0, "max": 24},
    {"name": "age", "min": 18, "max": 90},
    {"name": "visits", "min": 0, "max": 100},
]


def new_context():
    numbers = {f["name"]: round(random.uniform(f["min"], f["max"]), 1) for f in FEATURES[1:]}
    return {"device": random.choice(FEATURES[0]["categories"]), **numbers}


def _sticky(arms):
    return spec(arms, sticky=True), [{"unit": f"visitor-{n}"} for n in range(10_000)]


def _eligible(count, arms):
    made = spec(arms)
    return made, [{"arms": random.sample(made["arms"], arms // 2)} for _ in range(count)]


def _contextual(count, arms):
    return spec(arms, features=FEATURES), [{"context": new_context()} for _ in range(count)]


def _candidates(count):
    made = spec(4)
    ads = [
        {"id": n, "bid": 1.5, "scores": {arm: round(random.random(), 4) for arm in made["arms"]}}
        for n in range(count)
    ]
    return made, [{"candidates": ads, "slots": 3}]


KINDS = {
    "sticky, {} arms": (_sticky, 4),
    "half of {} arms eligible, cold": (partial(_eligible, NEW), 20),
    "half of {} arms eligible, warm": (partial(_eligible, REPEATED), 20),
    "contextual, {} arms, cold": (partial(_contextual, NEW), 4),
    "contextual, {} arms, warm": (partial(_contextual, REPEATED), 4),
    "{:,} candidates": (_candidates, 100),
}


def run(rig):
    sizes = [(kind, make, usual * n) for kind, (make, usual) in KINDS.items() for n in (1, 10)]
    experiments, bodies = {}, {}
    for number, (kind, make, size) in enumerate(sizes):
        made, requests = make(size)
        experiments[name := f"slot-{number}"] = made | {"practical_difference": 0.1}
        bodies[kind.format(size)] = [{"experiment": name, **request} for request in requests]
    contexts = [new_context() for _ in range(50)]
    with (
        rig.trained(experiments, rig.size(50_000, 10_000), contexts) as adpick,
        measured(adpick.server) as server,
        Client(server.url, experiments=experiments) as client,
    ):
        over_http = partial(peak_rate, f"{server.url}/v1/select", seconds=1)
        yield from _figures(rig, "HTTP", "requests/s", over_http, bodies)
        in_sdk = partial(_sdk_rate, client, rig.size(0.2, 0.02))
        yield from _figures(rig, "SDK", "requests/CPU-s", in_sdk, bodies)


def _figures(rig, interface, unit, rate, bodies):
    samples = in_turn(rig.rounds, {name: partial(rate, each) for name, each in bodies.items()})
    figures = [Figure(f"{interface}: {name}", unit, rates) for name, rates in samples.items()]
    for usual, large in zip(figures[::2], figures[1::2], strict=True):
        yield from (usual, large, ratio(f"{large.name}, growth in time", usual, large, at_most=10))


def _sdk_rate(client, seconds, bodies):
    check(client.select(**bodies[0]).arm.startswith("model-"), "the SDK chose no arm")
    requests = itertools.cycle(random.sample(bodies, len(bodies)))
    return call_rate(lambda: client.select(**next(requests)), seconds)
