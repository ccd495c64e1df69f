"""`Client.select` beside bandit libraries in the same process.

A cold request has a list or a context that the client has not seen. A warm one repeats a few.
"""

import itertools
import json
import random
import time
import uuid
from functools import partial

from confluent_kafka import Producer

from benchmarks.peers.bandits import mabwiser, river
from benchmarks.request_kinds import FEATURES, new_context
from benchmarks.rig.cores import measured_core, unmeasured
from benchmarks.rig.figures import Figure, check, in_turn, ratio
from benchmarks.rig.in_process import call_rate, rate_over
from benchmarks.rig.traffic import spec
from selector import Client

TARGETS = {4: 4, 100: 50}
ELIGIBLE, REPEATED = 50, 100
UNIT = "decisions/CPU-s"


def run(rig):
    experiments = {f"{arms} arms": spec(arms, practical_difference=0.01) for arms in TARGETS}
    contextual = {"contextual": spec(4, practical_difference=0.01, features=FEATURES)}
    contexts = [new_context() for _ in range(50)]
    with (
        rig.trained(experiments | contextual, rig.size(200_000, 10_000), contexts) as adpick,
        unmeasured(adpick.server),
        Client(adpick.server.url, experiments=experiments | contextual) as client,
    ):
        for (name, each), target in zip(experiments.items(), TARGETS.values(), strict=True):
            yield from _plain(rig, name, partial(client.select, name), each["arms"], target)
        yield from _lists_and_contexts(rig, client, experiments["100 arms"]["arms"])
        yield from _whole_loop(rig, client, adpick.settings, experiments["4 arms"]["arms"])


def _plain(rig, name, select, arms, target):
    peers = {"MABWiser": mabwiser(arms), "River": river(arms)}
    chosen = {select().arm, *(choose() for choose in peers.values())}
    check(chosen <= set(arms), f"{chosen} are not all arms")
    choosers, seconds = {"Client.select": select, **peers}, rig.size(0.4, 0.05)
    samples = in_turn(rig.rounds, {k: partial(call_rate, f, seconds) for k, f in choosers.items()})
    ours, *others = (Figure(f"{k}, {name}", UNIT, v) for k, v in samples.items())
    yield from (ours, *others)
    best = max(others, key=lambda figure: figure.median)
    yield ratio(f"adpick / the faster peer, {name}", ours, best, at_least=target)


def _lists_and_contexts(rig, client, arms):
    def rate(name, field, draw, distinct):
        values = itertools.cycle([draw() for _ in range(distinct)])
        requests = [{"experiment": name, field: next(values)} for _ in range(count)]
        return rate_over(lambda request: client.select(**request), requests)

    count, listed = rig.size(10_000, 1000), f"{ELIGIBLE} of {len(arms)} arms eligible"
    lists = partial(rate, "100 arms", "arms", partial(random.sample, arms, ELIGIBLE))
    contexts = partial(rate, "contextual", "context", new_context)
    predict = mabwiser(arms[:ELIGIBLE])
    measures = {
        f"MABWiser, {ELIGIBLE} arms": partial(call_rate, predict, rig.size(0.4, 0.05)),
        f"{listed}, every list new": partial(lists, count),
        "4 arms, every context new": partial(contexts, count),
        f"{listed}, {REPEATED} lists repeated": partial(lists, REPEATED),
        f"4 arms, {REPEATED} contexts repeated": partial(contexts, REPEATED),
    }
    figures = [Figure(name, UNIT, rates) for name, rates in in_turn(rig.rounds, measures).items()]
    peer, new_lists, new_contexts = figures[:3]
    yield from figures
    yield ratio("every list new / MABWiser", new_lists, peer, at_least=2)
    yield ratio("every context new / MABWiser", new_contexts, peer, at_least=4)
    times_us = [1e6 / rate for rate in new_contexts.samples]
    yield Figure("every context new, a select", "µs", times_us, at_most=12)


def _whole_loop(rig, client, settings, arms):
    """Select, make the impression and have it acknowledged. Each side's threads count too."""
    with measured_core():
        producer = Producer({"bootstrap.servers": settings.kafka, "log_level": 3})
    predict, topic = mabwiser(arms), f"{settings.prefix}.impressions"

    def ours(_):
        check(client.impression(client.select("4 arms")), "an impression was dropped")

    def theirs(_):
        event = {"decision_id": uuid.uuid4().hex, "experiment": "4 arms", "arm": predict()}
        producer.produce(topic, json.dumps(event | {"ts": time.time()}))
        producer.poll(0)

    turns = range(rig.size(40_000, 2000))
    measures = {
        "select, impression and sending": partial(rate_over, ours, turns, client.flush),
        "MABWiser + confluent-kafka": partial(rate_over, theirs, turns, producer.flush),
    }
    figures = [Figure(name, UNIT, rates) for name, rates in in_turn(rig.rounds, measures).items()]
    yield from (*figures, ratio("the whole loop / the peer's", *figures, at_least=2))
