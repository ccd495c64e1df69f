"""Events per CPU-second of the worker and Redis together, after start-up and a warm-up."""

import functools

from benchmarks.peers.consumers import faust_agent, quix_join
from benchmarks.rig.backlog import drain_rate, worker_rate
from benchmarks.rig.cores import measured, resident_bytes
from benchmarks.rig.figures import Figure, ratio
from benchmarks.rig.traffic import Traffic, many

UNIT = "events/CPU-s"
WARM_UP = 10_000


def alone(rig):
    rate, redis_bytes, worker_bytes = _ours(rig, 1)
    yield rate
    yield Figure("Redis memory for an open impression", "B", [redis_bytes], at_most=48)
    yield Figure("worker memory for an open impression", "B", [worker_bytes])


def beside_peers(rig):
    yield from alone(rig)
    ours = _ours(rig, 1)[0]
    yield (faust := _peer(rig, "Faust agent that only parses", faust_agent, 50_000))
    yield ratio("adpick / Faust agent", ours, faust, at_least=8)
    yield (quix := _peer(rig, "Quix Streams, join and de-duplication", quix_join, 100_000))
    yield ratio("adpick / Quix Streams", ours, quix, at_least=2)


def many_experiments(rig):
    count = rig.size(1000, 20)
    yield (one := _ours(rig, 1)[0])
    yield (spread := _ours(rig, count)[0])
    yield ratio(f"{count:,} experiments / one", spread, one, at_least=0.5)


@functools.cache
def _ours(rig, count):
    """The rate, and the bytes that each impression added to Redis and to the worker."""
    experiments, events = many(count, 4), rig.size(500_000, 20_000)
    with rig.installation(experiments) as adpick, measured(adpick.worker):
        traffic = Traffic(adpick.settings, experiments)

        def sizes():
            return traffic.sent.impressions, adpick.redis_bytes(), resident_bytes(adpick.worker)

        adpick.await_reported(traffic.send(WARM_UP))
        before = sizes()
        rates = [worker_rate(adpick, traffic, events) for _ in range(rig.size(5, 1))]
        opened, *grown = (new - old for new, old in zip(sizes(), before, strict=True))
    name = "adpick, one experiment" if count == 1 else f"adpick, {count:,} experiments"
    return Figure(name, UNIT, rates), *(size / opened for size in grown)


def _peer(rig, name, start, events):
    settings, events = rig.new_topics(), rig.size(events, 5000)
    traffic = Traffic(settings, many(1, 4))
    with start(settings, rig.folder, traffic.send(WARM_UP)) as (process, await_done):
        await_done()
        rates = [drain_rate(traffic, events, [process], await_done) for _ in range(rig.rounds)]
    return Figure(name, UNIT, rates)
