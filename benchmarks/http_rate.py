"""HTTP select at peak load, on one core."""

import contextlib
import shutil
import time
from functools import partial

from pydantic import SecretStr

from benchmarks.peers.servers import GoPeer, http_peers
from benchmarks.rig.cores import measured
from benchmarks.rig.figures import Figure, in_turn, ratio
from benchmarks.rig.selects import Selects
from benchmarks.rig.traffic import many, spec
from benchmarks.rig.wrk import peak_rate
from selector.local.adpick import Server

BATCH, TOKEN = 100, "c" * 43
OURS, GUARDED = "adpick, 4 arms", "adpick, with a token"
GO, FASTAPI, BARE = "Go's net/http", "FastAPI + MABWiser", "bare ASGI handler"
ARMS, EXPERIMENTS = "adpick, 1,000 arms", "adpick, 1,000 experiments, warm"
COLD = "adpick, each experiment's first select, in a batch"
PEER_TARGETS = {GO: 1, FASTAPI: 8, BARE: None}


def run(rig):
    figures = {name: Figure(name, "decisions/s", samples) for name, samples in _rates(rig).items()}
    ours = figures[OURS]
    yield from figures.values()
    if GO not in figures:
        yield Figure(f"{GO} was skipped: `go` is not on PATH", "", [0])
    for peer, target in PEER_TARGETS.items():
        if peer in figures:
            yield ratio(f"adpick / {peer}", ours, figures[peer], at_least=target)
    yield ratio("with a token / without", figures[GUARDED], ours, at_least=0.9)
    yield ratio("1,000 arms / 4 arms", figures[ARMS], ours, at_least=0.85)
    yield ratio("1,000 experiments / one", figures[EXPERIMENTS], ours, at_least=0.85)
    yield ratio(f"batch of {BATCH} / single", figures[_batch_name(BATCH)], ours, at_least=8)


def _rates(rig):
    slots = many(rig.size(1000, 20), 4, practical_difference=0.1)
    experiments = slots | {"wide": spec(1000, practical_difference=0.1)}
    one, seconds = [{"experiment": "slot-0"}], rig.size(2, 1)
    with contextlib.ExitStack() as exits:

        def url_of(server):
            return f"{exits.enter_context(measured(server)).url}/v1/select"

        adpick = exits.enter_context(rig.trained(experiments, rig.size(200_000, 5000)))
        ours, guarded = url_of(adpick.server), url_of(_with_tokens(adpick))
        peers = dict(zip((FASTAPI, BARE), http_peers(rig.folder), strict=True))
        peers |= {GO: GoPeer(rig.folder)} if shutil.which("go") else {}
        loads = {
            OURS: (ours, one, seconds),
            GUARDED: (guarded, one, seconds, TOKEN),
            **{name: (url_of(peer), one, seconds) for name, peer in peers.items()},
            ARMS: (ours, [{"experiment": "wide"}], seconds),
            EXPERIMENTS: (ours, [{"experiment": name} for name in slots], seconds),
        }
        measures = {name: partial(peak_rate, *load) for name, load in loads.items()}
        for size in (BATCH, 10 * BATCH):
            measures[_batch_name(size)] = partial(_batch_rate, ours, one * size)
        cold = {COLD: [_first_selects_rate(adpick.server, list(slots))]}
        return in_turn(rig.rounds, measures) | cold


def _with_tokens(adpick):
    tokens = {"client_token": SecretStr(TOKEN), "admin_token": SecretStr("a" * 43)}
    return Server(adpick.settings.model_copy(update=tokens), adpick.server.folder / "tokens")


def _first_selects_rate(server, names):
    """A policy is built at its first use."""
    with contextlib.closing(Selects(server)) as connection:
        began = time.perf_counter()
        return len(connection.decisions(names)) / (time.perf_counter() - began)


def _batch_name(size):
    return f"adpick, batches of {size:,}"


def _batch_rate(url, requests):
    return len(requests) * peak_rate(f"{url}/batch", [{"requests": requests}], 1)
