"""30,000 impressions a second for ten minutes. Lag and memory must stay flat.

The click window and the grace are short, so that the join's state turns over twenty times.
"""

import statistics
import time

from benchmarks.rig.cores import cpu_s, measured, resident_bytes
from benchmarks.rig.figures import Figure
from benchmarks.rig.stream import streaming
from benchmarks.rig.traffic import GROUP, IMPRESSIONS_PER_GROUP, Traffic, many

LOOKS = 120
SHOWN_EVERY = 6
IMPRESSION_SHARE = IMPRESSIONS_PER_GROUP / GROUP


def run(rig):
    rate, seconds = rig.size(30_000, 2000), rig.size(600, 24)
    experiments = many(1, 4, click_window_s=rig.size(20, 1))
    with (
        rig.installation(experiments, grace_s=rig.size(10, 5)) as adpick,
        measured(adpick.worker),
    ):
        adpick.await_counted(sent := Traffic(adpick.settings, experiments).send(1000))
        with streaming(adpick, experiments, rate / IMPRESSION_SHARE, seconds + 60) as stream:
            before = cpu_s(adpick.worker, adpick.redis)
            lags, redis, worker = zip(*_watch(adpick, stream, seconds), strict=True)
            used = (cpu_s(adpick.worker, adpick.redis) - before) / seconds
            held = stream.finish(sent) * IMPRESSION_SHARE
        adpick.await_counted(sent)
    yield Figure("load held", "impressions/s", [held], at_least=0.99 * rate)
    yield Figure("worker and Redis", "% of a core", [100 * used])
    middle, last = _thirds(lags)
    yield Figure("lag", "s", lags[LOOKS // 3 :])
    yield Figure("lag is flat: last third − middle third", "s", [last - middle], at_most=0.5)
    for name, sizes in {"Redis memory": redis, "worker memory": worker}.items():
        middle, last = _thirds(sizes)
        yield Figure(name, "MB", sizes[LOOKS // 3 :])
        yield Figure(
            f"{name} is flat: last third / middle third", "×", [last / middle], at_most=1.05
        )


def _watch(adpick, stream, seconds):
    began = time.monotonic()
    print("seconds  lag (s)  Redis (MB)  worker (MB)")
    for look in range(1, LOOKS + 1):
        time.sleep(max(began + seconds * look / LOOKS - time.monotonic(), 0))
        adpick.worker.check()
        stream.check()
        lag = time.time() - adpick.progress().watermark
        redis, worker = adpick.redis_bytes() / 1e6, resident_bytes(adpick.worker) / 1e6
        if look % SHOWN_EVERY == 0:
            elapsed = time.monotonic() - began
            print(f"{elapsed:7.0f} {lag:8.2f} {redis:11.1f} {worker:12.1f}", flush=True)
        yield lag, redis, worker


def _thirds(series):
    """The means of the middle and the last third. In the first, the join's state fills."""
    third = len(series) // 3
    return statistics.mean(series[third:-third]), statistics.mean(series[-third:])
