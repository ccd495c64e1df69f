"""Events per CPU-second of the worker and Redis together, after start-up and a warm-up."""

import functools
import shutil

from benchmarks.peers.consumers import faust_agent, kafka_streams, quix_join
from benchmarks.rig.backlog import drain_rate, worker_rate
from benchmarks.rig.cores import measured, resident_bytes
from benchmarks.rig.figures import Figure, ratio
from benchmarks.rig.traffic import Traffic, many

UNIT = "events/CPU-s"
WARM_UP = 10_000
JVM_WARM_UP = 1_000_000  # The JIT compiler shares the measured core, and must have finished.
_STREAMS = {
    "exactly-once": ("Kafka Streams, exactly-once with RocksDB", 300_000, 3.5),
    "in-memory": ("Kafka Streams, in memory with trusted keys", 500_000, 2),
}


def alone(rig):
    rate, redis_bytes, worker_bytes = _ours(rig, 1)
    yield rate
    yield Figure("Redis memory for an open impression", "B", [redis_bytes], at_most=48)
    yield Figure("worker memory for an open impression", "B", [worker_bytes], at_most=48)


def beside_peers(rig):
    yield from alone(rig)
    ours = _ours(rig, 1)[0]
    yield (faust := _peer(rig, "Faust agent that only parses", faust_agent, 50_000))
    yield ratio("adpick / Faust agent", ours, faust, at_least=8)
    yield (quix := _peer(rig, "Quix Streams, join and de-duplication", quix_join, 100_000))
    yield ratio("adpick / Quix Streams", ours, quix, at_least=2)
    if not shutil.which("javac"):
        yield Figure("Kafka Streams was skipped: no JDK is on PATH", "", [0])
        return
    for mode, (name, events, target) in _STREAMS.items():
        start = functools.partial(kafka_streams, mode)
        yield (streams := _peer(rig, name, start, events, JVM_WARM_UP))
        yield ratio(f"adpick / {name}", ours, streams, at_least=target)


def many_experiments(rig):
    count = rig.size(10_000, 20)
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


def _peer(rig, name, start, events, warm_up=WARM_UP):
    settings, events = rig.new_topics(), rig.size(events, 5000)
    traffic = Traffic(settings, many(1, 4))
    traffic.send(rig.size(warm_up, WARM_UP))
    with start(settings, rig.folder, traffic.sent) as (process, await_done):
        await_done()
        rates = [drain_rate(traffic, events, [process], await_done) for _ in range(rig.rounds)]
    return Figure(name, UNIT, rates)
