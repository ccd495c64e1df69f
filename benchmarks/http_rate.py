"""HTTP select at peak load, on one core."""

import contextlib
from functools import partial

from benchmarks.peers.servers import http_peers
from benchmarks.rig.cores import measured
from benchmarks.rig.figures import Figure, in_turn, ratio
from benchmarks.rig.traffic import many, spec
from benchmarks.rig.wrk import peak_rate

BATCH = 100
OURS, FASTAPI, BARE = "adpick, 4 arms", "FastAPI + MABWiser", "bare ASGI handler"
ARMS, EXPERIMENTS = "adpick, 1,000 arms", "adpick, 1,000 experiments"


def run(rig):
    rates = _rates(rig)
    figures = {name: Figure(name, "decisions/s", samples) for name, samples in rates.items()}
    ours = figures[OURS]
    yield from figures.values()
    yield ratio(f"adpick / {FASTAPI}", ours, figures[FASTAPI], at_least=4)
    yield ratio(f"adpick / {BARE}", ours, figures[BARE], at_least=0.8)
    yield ratio("1,000 arms / 4 arms", figures[ARMS], ours, at_least=0.85)
    yield ratio("1,000 experiments / one", figures[EXPERIMENTS], ours, at_least=0.85)
    yield ratio(f"batch of {BATCH} / single", figures[_batch_name(BATCH)], ours, at_least=8)


def _rates(rig):
    slots = many(rig.size(1000, 20), 4, practical_difference=0.1)
    experiments = slots | {"wide": spec(1000, practical_difference=0.1)}
    one, seconds = [{"experiment": "slot-0"}], rig.size(2, 1)
    with contextlib.ExitStack() as exits:
        adpick = exits.enter_context(rig.trained(experiments, rig.size(200_000, 5000)))
        servers = adpick.server, *http_peers(rig.folder)
        ours, fastapi, bare = (f"{exits.enter_context(measured(s)).url}/v1/select" for s in servers)
        loads = {
            OURS: (ours, one),
            FASTAPI: (fastapi, one),
            BARE: (bare, one),
            ARMS: (ours, [{"experiment": "wide"}]),
            EXPERIMENTS: (ours, [{"experiment": name} for name in slots]),
        }
        measures = {name: partial(peak_rate, *load, seconds) for name, load in loads.items()}
        for size in (BATCH, 10 * BATCH):
            measures[_batch_name(size)] = partial(_batch_rate, ours, one * size)
        peak_rate(*loads[EXPERIMENTS], 1)  # A policy is built at its first use.
        return in_turn(rig.rounds, measures)


def _batch_name(size):
    return f"adpick, batches of {size:,}"


def _batch_rate(url, requests):
    return len(requests) * peak_rate(f"{url}/batch", [{"requests": requests}], 1)
